"""Asks the target's runtime about the result, and finds the plan with which it is right there. Read in this order:

start      starts the runtime, or falls back on its table
inquiry    the search, from the whole model down to one node; it returns an `Answer`
answer     that record
inputs     the inputs to ask with
judge      runs one model in the runtime and in ONNX Runtime, and compares
probes     cuts a few nodes out of the model, with the values that reach them
kinds      tries each kind of node alone
hard       tries the kinds that stay on hard values
rounding   tries the float nodes of a quantised model, whose faults its rounding hides
bisection  finds the smallest part that fails, where each node alone does not
"""
