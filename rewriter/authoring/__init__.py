"""What a rule sees, and how it is found and called. Read in this order:

rule, pattern, surgeon  the decorators
tensor, complex         the values that a rule computes with
builder                 `op`, which emits nodes and lowers those that may not stay
surroundings            what a clean-up or a form may know beyond its own node
lowering                the order in which an operator's rules are tried, and the bounds of that search
emitter                 under the builder: respells, casts, folds and shares each node
detours                 other element types for a node that cannot run in its own
exactness               keeps integers out of floats that are too short for them
legality, choices       whether a node may be written, by the target and by the plan
reshaping, empty_axes   how a Reshape is spelled, and how it stays right on an empty axis
dialects                every encoding of a node as one call
binding, promotion      a call against a rule's signature, and PyTorch's type promotion
function_bodies         finished ONNX nodes, replayed through the builder
registry                the rules, patterns and targets of a run
restrictions            `--only` and `--forbid`, as limits of the target
operator_lists          reads the list of `--only`
"""
