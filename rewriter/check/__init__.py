"""Shows that a rewritten model computes what the original means. Read in this order:

run         the check as a whole; it returns a `Checked`
findings    that record, and what goes into it
inputs      makes inputs for a model; `decoder_inputs` keeps those of a language model consistent
lockstep    walks the original, and runs each replacement in its node's place
node_check  judges one replacement
hard_inputs tries each kind of rewrite alone, on `hard_sizes` and `hard_values`
replacements  runs new nodes
oracles     what a node should give; `original` and `pytorch` are two sources of that
tolerance   when two results count as the same
regions     checks `--optimize`
file_check  runs the saved file; `whole_model` does that, and `outputs` compares
hazards     what makes running a model pointless
"""
