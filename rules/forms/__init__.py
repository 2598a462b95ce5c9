"""Equal forms, which `--tune` times in the target's runtime. None is faster everywhere, so none is taken untimed.

layers        what the forms of a Conv share
factors       constant factors in a product, and in a layer's weights
winograd      a Conv with fewer multiplications
convolution   a Conv with other axes, with taps as channels, or as a matrix product
upsampling    ConvTranspose, Resize, and a Conv behind a Resize
products      MatMul and Gemm, in floats and quantised
attention     the products and the Softmax of attention, as one node or head by head
gelu          Gelu, with its factors in the layers around it
rows          a layer of which only one row is read
tables        one-hot rows, and what is computed from a table alone
small_nodes   pools, reductions and activations
"""
