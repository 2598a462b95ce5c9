"""`--optimize`: a legal graph in, a smaller one out that is legal too. Read in this order:

run          the rounds, and the record for the check
walk         one round: copies the live nodes, and folds, shares or cleans up each
editor       replaces one node, by a rule such as those of `rules/cleanups/`
constants    which nodes become constants
sizes        arithmetic on shapes
floats       for an accelerator, truth values and small integers in float arithmetic
unpooling    for the same, a MaxUnpool without indices
gathers      for the same, a table of its own for each Gather
forms        for `--tune`, the round that puts equal forms in place
sinking      the rounds after it, which cancel the changes of layout between those forms
"""
