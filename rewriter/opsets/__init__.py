"""All that differs between opsets and IR versions. Read in this order:

versions     the ranges, an operator's schema at an opset, and the IR version that goes with it
respell      a rule's call, spelled for the model's opset
changes      the differences that only the specification's text shows
upgrade      a node from before opset 7, spelled for that one
mending      a node that is spelled as in another opset than the model's
control_flow the same for If, Loop and Scan
definitions  the nodes that ONNX defines an operator by
detection    the opset of a file that declares none
"""
