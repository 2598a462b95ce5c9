"""Graphs as data. Read in this order:

nodes      the nodes and values of the graph under construction
attributes a node's attributes as plain values, and back
traversal  walks over the original, which is an onnx-ir graph
matching   reads nodes, and matches small trees of them
signature  what a runtime or a rule can tell nodes apart by
parts      a few nodes, cut out as a model of their own
ranges     intervals that hold a value on any input
pools      what the windows of a pool cover
traits     operators by trait
target     which nodes may stay
draft      a finished model with its weights held aside
maps       map types, which onnx-ir lacks
serialize  nodes under construction as ONNX protos
"""
