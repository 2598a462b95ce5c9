"""Each step is a plain function from the best candidate to the plans that might be better. `driver` has their order.

opset         one that the runtime takes, and others
data_sizes    fixed sizes behind a NonZero or an NMS
signatures    the nodes that fail alone
declarations  plain names for dynamic axes, and no functions
part          other forms for the nodes of the smallest failing part
restarts      changes to the whole model: no vendor nodes, a clean-up
narrowing     the whole model in int32, in floats or on fewer axes, for an accelerator
branches      faults in the branch of an If that no input takes
rounding      faults that a quantised model's rounding hides
hard_values   faults on values that can reach a node, though no input brought them
placement     nodes that an accelerator leaves to the CPU
"""
