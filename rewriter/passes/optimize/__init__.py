"""`--optimize`: a legal graph in, a smaller one out that is legal too. Read in this order:

run          the rounds, and the record for the check
walk         one round: copies the live nodes, and folds, shares or simplifies each
editor       what a simplification sees, and how it is declared
matching     reads nodes and small trees of them
constants    which nodes become constants
sizes        arithmetic on shapes
layout       views, transposes, slices, splits and joins
arithmetic   neutral operands, casts and needless broadcasts
weights      scales, shifts and pads that go into a Conv, a Gemm or a norm
fusions      spelled-out activations and norms, as one node
floats       for an accelerator, truth values and small integers in float arithmetic
attention    self-attention, as ONNX Runtime's own node
forms        for `--tune`, the round that puts equal forms in place
sinking      the rounds after it, which cancel the changes of layout between those forms
"""
