"""Shows that a rewritten model computes what the original means. Read in this order:

run             the check as a whole; it returns a `Checked`, which `findings` defines
allowances      the policy: every tolerance, and every ground on which a difference may pass
yardstick       the original's outputs, which the file and the target's runtime are held to
trials          chooses the inputs, from `inputs`, `decoder_inputs`, `missing_values` and `witnesses`

lockstep        walks the original, and runs each replacement in its node's place
node_check      judges one replacement, with a `second_opinion` where it misses
hard_inputs     tries each signature of rewrite alone, on `hard_sizes` and `hard_values`
oracles         what a node should give; `original` and `pytorch` are two sources of that
replacements    runs new nodes
regions         checks `--optimize`

file_check      runs the saved file; `whole_model` does that, and `opening` feeds or shows its inner values
outputs         compares outputs, each by its `ancestry`
tolerance       the arithmetic of a comparison
hazards         what makes running a model pointless
"""
