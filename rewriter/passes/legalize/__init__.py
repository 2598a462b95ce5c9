"""Replaces each node that may not stay. Read in this order:

sweep           the one forward pass over the graph
outcomes        keeps a node, replaces it or blocks it, and records that
standard_nodes  whether a standard node may stay, and what is tried if not
apply_rule      one node against the rules that might take it
materialize     between what rules compute with and ONNX values
subgraphs       the types and shapes in and around If, Loop and Scan
matches         where patterns match

control_flow    replaces an If, Loop or Scan, through `bodies`, by one of the next four
branches        an If as a select
steady_loops    a Loop with a state of fixed shape, or as a Scan
unrolling       a Loop or Scan of known length
stacked_sequences  a sequence of dynamic length as one tensor

static_shapes   `--static`: folds sizes, and finds those that inference does not
views           `--max-rank`: goes around the reshapes to too many axes
leftovers       what the finished graph still holds against either
"""
