"""Changes a model's inputs and outputs, once, before anything else. All later stages take the result for the original.

change          the steps in their order, and the user's samples for the new interface
cutting         `--start-at`, `--end-at`, and the names that they take
batch           `--dynamic-batch`; `batch_places` follows the batch through each operator
layouts         `--channels-first`, `--channels-last`
element_types   `--io-type`, and a model whose float16 is forbidden
padding         a fixed size for an output whose length depends on data
conversion      the same changes on arrays
verify          holds the changed model to the one before
editing         what the steps share
"""
