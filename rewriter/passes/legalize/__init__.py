"""Replaces each node that may not stay. Read in this order:

sweep           the one forward pass over the graph
standard_nodes  whether a standard node may stay, and what is tried if not
apply_rule      one node against the rules that might take it
materialize     between what rules compute with and ONNX values
subgraphs       the types and shapes in and around If, Loop and Scan
matches         where patterns match
"""
