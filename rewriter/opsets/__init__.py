"""All that differs between opsets and IR versions. Read in this order:

versions     the ranges, an operator's schema at an opset, and the IR version that goes with it
respell      a rule's call, spelled for the model's opset
upgrade      a model's own node, spelled for a newer opset
definitions  the nodes that ONNX defines an operator by
detection    the opset of a file that declares none
"""
