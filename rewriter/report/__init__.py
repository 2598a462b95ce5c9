"""The report of a run. Its fields are in `rewriter/record.py`. Read in this order:

build      fills it from the records of the passes and of the check
runtime    the same for the answer of the target's runtime
changes    what a repair made of a node, in words; `quoting` shortens the runtime's own
precision  what `--precision` did, in words
speed      the latency and the choices of `--tune`, in words
starter    the start of a rule, for a node that has none
text       for a terminal
html       as one page, from `markup` and `drawing`
progress   shows that long work goes on
catalogue  what the rules cover, for `--list-rules`
"""
