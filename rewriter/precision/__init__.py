"""`--precision`: narrows a result that was shown right in float32, as far as its outputs stay within `--max-error`.

narrow          the steps in their order
plain           makes every constant a weight that its nodes read directly
index           the draft's nodes, and which of them could compute in 16 bits
mixing          writes the draft for a choice of nodes and weights
simulation      runs a draft with each 16-bit value rounded, whatever the CPU would do
observing       the largest value of each tensor, on the inputs at hand
variations      further inputs, made from those
masks           a finite constant for attention masks
hazards         what may overflow or vanish, and so stays in float32
accuracy        what costs too much error, and so stays too
runtimes        has the true file loaded and run, in ONNX Runtime and in the target's runtime
"""
