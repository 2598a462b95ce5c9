"""Times models in the target's runtime: for `--tune`, and for the latency that a run reports. Read in this order:

job        a finished result, with the runtime and the inputs that it is timed on
run        `--tune` as a whole, or why it cannot be done
tuner      proposes plans, and keeps one only if the whole model is faster and still right
places     where each form applies, and the nodes that it adds and makes needless there
screening  times those parts alone, which says what is worth trying on the whole model
stopwatch  holds models in the runtime, and races two of them in interleaved rounds
latency    the result's latency beside the original's, and a flag that helps where it is slow

The clock decides only which plan `--tune` takes. Without that flag it changes no byte of the result.
"""
