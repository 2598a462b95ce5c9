"""The passes from the loaded model to the one that is saved. Each returns a frozen record. Read in this order:

plan            what one attempt at a model works with
records         what the passes return
prepare         repairs the form of a file as users have it
zipmap          `--no-zipmap`
fixed_inputs    `--pin` and `--static`
transform       one attempt: the passes below, in their order
functions       inlines the model's own functions
data_sizes      gathers the nodes whose sizes depend on data, for a form with fixed sizes
legalize/       replaces each node that may not stay
assemble        makes a model of the result
declared_sizes  restores the outputs' declared sizes that hold
optimize/       `--optimize`
fuse            a second sweep, for patterns in what the first one left
declarations    plain shapes, for a runtime that is strict about them
validate        ONNX's checker
"""
