"""The report of a run. Its fields are in `rewriter/record.py`. Read in this order:

build      fills it from the records of the passes and of the check
runtime    the same for the answer of the target's runtime
starter    the start of a rule, for a node that has none
text       for a terminal
html       as one page
progress   shows that long work goes on
catalogue  what the rules cover
"""
