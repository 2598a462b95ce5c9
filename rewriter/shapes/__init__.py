"""What is known about a value before the model runs. Read in this order:

symbols        arithmetic on sizes that are known only by name
folding        operators on small constants
propagation    the sizes that a small integer tensor holds, by name
output_shapes  shapes that ONNX's inference loses on dynamic sizes
inference      all of the above and ONNX's own inference, for one node
"""
