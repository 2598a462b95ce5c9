"""What `--optimize` always does. Each takes a node that could stay, and returns None to leave it so.

arithmetic        neutral operands, casts and needless broadcasts
views             copies, reshapes and transposes
slices            slices, splits and joins
weights           scales, shifts and pads that go into a Conv, a Gemm or a norm
fusions           spelled-out activations and norms, as one node
attention         self-attention, as ONNX Runtime's own node
slice_assignment  a scatter whose length depends on data, as a mask
"""
