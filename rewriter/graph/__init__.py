"""Graphs as data. Read in this order:

nodes      the nodes and values of the graph under construction
attributes a node's attributes as plain values, and back
traversal  walks over the original, which is an onnx-ir graph
kinds      what a runtime can tell nodes apart by
target     which nodes may stay
draft      a finished model with its weights held aside
maps       map types, which onnx-ir lacks
serialize  nodes under construction as ONNX protos
"""
