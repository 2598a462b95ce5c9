"""Runs models. Read in this order:

failures     the ways in which a run can fail
onnxruntime  sessions in this process, for whole files and for pieces of a graph
crashes      finds the node at which such a session crashes
kernels      the element types that ONNX Runtime's kernels take
precision    turns off the shortcuts of its quantised kernels
adapters/    the list of the other runtimes, and a module for each
worker       the process that those run in; `serve` is its program, and `shipping` sends it an adapter
"""
