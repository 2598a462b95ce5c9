"""Reads and writes the user's files. Read in this order:

formats     a file as a ModelProto, or the name of what it is instead
blemishes   mends what ONNX Runtime overlooks in one
loading     a model from a file or from memory
tensor_data checks the tensors' bytes, and finds external data
samples     the user's inputs and expected outputs
saving      writes the result into a hidden folder
publishing  moves it into place
"""
