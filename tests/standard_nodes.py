"""Standard nodes with awkward values, and the few operators that each must come down to."""

import numpy as np
from cases import EDGES, INF, bools, ints, rand, randn

BASIC = """Abs Add And ArgMax AveragePool Cast Concat Constant Conv Cos Div Equal Exp Expand Floor Gather Greater
    Identity Less Log MatMul Max MaxPool Min Mul Neg Not Or Pad Pow ReduceMax ReduceSum Relu Reshape Sigmoid Sin Slice
    Softmax Sqrt Sub Tanh Transpose Where"""


def stored(array):
    """`check_rule` makes an input of an array, and a constant of this."""
    return [stored(row) for row in array] if array.ndim else array[()]


X, TIES, EMPTY = randn(2, 3, 4), np.round(randn(3, 21)), randn(2, 0, 3)
FINITE = np.concatenate([EDGES[np.isfinite(EDGES)], randn(9) * 3])
LONG = np.array([2**63 - 1, -(2**63), 2**53 + 1, -(2**53) - 3, 7, -7, 0])
IMAGE, SIGNAL, VOLUME = randn(2, 4, 7, 8), randn(2, 4, 9), randn(1, 2, 4, 5, 3)
BOXES = np.array([[0, 0, 6, 5], [1.3, 2, 1.5, 2.2], [-3, 4, 12, 9], [2, 2, 2, 2]], np.float32)
Q, K, PAST = randn(2, 4, 3, 8), randn(2, 2, 5, 8), randn(2, 2, 2, 8)
HIDES_A_ROW = bools(3, 5) & np.array([[True], [False], [True]])
LENGTHS, STATE = np.array([5, 2, 0], np.int32), randn(2, 3, 2)


def recurrent(gates, *more, directions=2):
    shapes = (directions, gates * 2, 4), (directions, gates * 2, 2), (directions, gates * 4)
    return [randn(5, 3, 4), *(stored(randn(*shape)) for shape in shapes), *more]


BOTH_WAYS = {"hidden_size": 2, "direction": "bidirectional"}
SAME = {"kernel_shape": [3, 2], "strides": [2, 3], "auto_pad": "SAME_LOWER"}
CEILING = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
UNARY = """Ceil Celu Elu Erf Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish Neg Abs Reciprocal Relu Round
    Selu Shrink Sign Softplus Softsign Tanh ThresholdedRelu Expm1 Log1p"""
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"

# The operator, its inputs, its attributes and its number of outputs.
NODES = [
    *((op_type, [FINITE], {}, 1) for op_type in UNARY.split()),
    *((op_type, [EDGES], {}, 1) for op_type in ("Sign", "IsNaN", "Floor", "Erf", "Softplus", "Expm1", "Log1p")),
    ("Erf", [FINITE.astype(np.float64)], {}, 1),
    ("Gelu", [FINITE], {"approximate": "tanh"}, 1),
    ("PRelu", [X, randn(3, 1)], {}, 1),
    ("Clip", [LONG, -(2**60) - 1, 2**60 + 1], {}, 1),
    ("Relu", [LONG], {}, 1),
    ("Max", [X, X[0], X[:, :1]], {}, 1),
    ("Min", [LONG[:, None], LONG], {}, 1),
    ("Less", [LONG[:, None], LONG], {}, 1),
    ("Mean", [X, X[0], X[1]], {}, 1),
    ("Div", [LONG[:, None], LONG[:-1]], {}, 1),
    ("Mod", [LONG[:, None], LONG[:-1]], {}, 1),
    ("Mod", [FINITE[:, None], FINITE[2:]], {"fmod": 1}, 1),
    ("Pow", [ints(9, low=-4), ints(9, high=9)], {}, 1),
    ("Pow", [X, ints(4, low=-3, high=4)], {}, 1),
    ("Xor", [bools(3, 1), bools(4)], {}, 1),
    ("Where", [bools(3, 1), bools(4), bools(3, 4)], {}, 1),
    ("Where", [bools(3, 1), np.float32([INF, 0, 1]), X[..., :1]], {}, 1),
    *((f"Reduce{name}", [X * 50, [-1, 0]], {"keepdims": 0}, 1) for name in REDUCTIONS.split()),
    *((f"Reduce{name}", [EMPTY, [1]], {}, 1) for name in ("Sum", "Prod", "Min")),
    ("ReduceMin", [LONG], {}, 1),
    ("ReduceMean", [ints(3, 5, low=-9), [1]], {}, 1),
    ("ArgMin", [TIES], {"axis": 1, "select_last_index": 1}, 1),
    ("ArgMax", [TIES], {"keepdims": 0, "select_last_index": 1}, 1),
    ("CumSum", [X, -1], {"exclusive": 1, "reverse": 1}, 1),
    ("CumProd", [X, 1], {"exclusive": 1}, 1),
    ("LogCumSumExp", [X * 100], {"axis": 2}, 1),
    ("LogSoftmax", [X * 100], {"axis": 1}, 1),
    ("Hardmax", [TIES], {"axis": 0}, 1),
    *(("TopK", [np.where(TIES < 0, -INF, TIES), [k]], {}, 2) for k in (1, 7, 19)),
    ("TopK", [LONG[:, None], [3]], {"axis": 0, "largest": 0}, 2),
    ("NonZero", [TIES.reshape(3, 7, 3)], {}, 1),
    ("Compress", [X, bools(3)], {"axis": 1}, 1),
    ("Unique", [TIES], {"sorted": 0}, 4),
    ("NonMaxSuppression", [rand(2, 9, 4), rand(2, 3, 9), [4], [np.float32(0.1)], [np.float32(0.3)]], {}, 1),
    ("Shape", [EMPTY], {"start": -2}, 1),
    ("Size", [X], {}, 1),
    ("Flatten", [X], {"axis": -1}, 1),
    ("Squeeze", [X[:1], [0]], {}, 1),
    ("Unsqueeze", [X, [-1, 1]], {}, 1),
    ("Expand", [X[:, :1], [5, 1, 3, 1]], {}, 1),
    ("Tile", [X, [1, 2, 9]], {}, 1),
    ("Split", [X], {"axis": 1, "num_outputs": 2}, 2),
    ("Range", [np.array(9), np.array(-5000), np.array(-2)], {}, 1),
    ("EyeLike", [X[0]], {"k": 1}, 1),
    ("Gather", [X, ints(2, 2, low=-3, high=3)], {"axis": 1}, 1),
    ("Slice", [X, [-1, 1], [-9, 99], [2, -3], [-2, 1]], {}, 1),
    ("Pad", [LONG, [2, -1], 2**60 + 1], {}, 1),
    ("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}, 1),
    ("SpaceToDepth", [IMAGE[:, :, 1:]], {"blocksize": 2}, 1),
    ("CenterCropPad", [X, [4, 1]], {"axes": [0, -1]}, 1),
    ("ReverseSequence", [X, np.array([3, 1])], {"batch_axis": 0, "time_axis": 1}, 1),
    ("ScatterElements", [X, ints(2, 2, 4, low=-3, high=3), randn(2, 2, 4)], {"axis": 1, "reduction": "max"}, 1),
    ("ScatterElements", [randn(700), np.arange(0, -700, -3), randn(234)], {}, 1),
    ("ScatterND", [X, [[1, -1], [0, 0]], randn(2, 4)], {}, 1),
    ("ScatterND", [X, [[1], [1]], X + 1], {"reduction": "mean"}, 1),
    ("TensorScatter", [K, PAST, np.array([4, 1])], {"mode": "circular"}, 1),
    ("BitCast", [EDGES[:-1]], {"to": 6}, 1),
    ("BitCast", [LONG[1:]], {"to": 11}, 1),
    ("Pack", [ints(2, 7, high=3, dtype=np.uint8)], {"radix": 3, "group_size": 5}, 1),
    ("Gemm", [X[0], X[1], randn(4)], {"transA": 1, "alpha": 0.5, "beta": 2.0}, 1),
    ("Conv", [IMAGE, stored(randn(6, 2, 3, 2)), randn(6)], {**SAME, "group": 2}, 1),
    ("Conv", [VOLUME, stored(randn(3, 2, 2, 2, 1))], {"dilations": [2, 1, 1], "pads": [1, 0, 0, 0, 2, 1]}, 1),
    ("ConvTranspose", [IMAGE, stored(randn(4, 3, 3, 2)), randn(6)], {**SAME, "strides": [2, 2], "group": 2}, 1),
    ("ConvTranspose", [SIGNAL, stored(randn(4, 1, 2))], {"strides": [3], "pads": [2, 0], "output_padding": [2]}, 1),
    ("CausalConvWithState", [SIGNAL, stored(randn(4, 1, 3))], {"activation": "silu", "dilation": 2}, 2),
    ("AveragePool", [IMAGE], SAME, 1),
    ("AveragePool", [IMAGE], {**CEILING, "count_include_pad": 1}, 1),
    ("AveragePool", [SIGNAL], {"kernel_shape": [3], "dilations": [2], "pads": [1, 2]}, 1),
    ("MaxPool", [-abs(IMAGE)], SAME, 1),
    ("MaxPool", [np.round(IMAGE)], {**CEILING, "storage_order": 1}, 2),
    ("LpPool", [IMAGE], {**CEILING, "p": 3}, 1),
    ("GlobalMaxPool", [VOLUME], {}, 1),
    ("BatchNormalization", [SIGNAL + 99, *rand(4, 4)], {}, 1),
    ("BatchNormalization", [SIGNAL, *rand(4, 4)], {"training_mode": 1}, 3),
    ("GroupNormalization", [IMAGE, *rand(2, 4)], {"num_groups": 2}, 1),
    ("RMSNormalization", [X, randn(3, 4)], {"axis": 1}, 1),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}, 1),
    ("Resize", [IMAGE, None, None, [9, 5]], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"}, 1),
    ("Resize", [IMAGE, None, stored(np.float32([1, 1, 2, 3]))], {}, 1),
    *(
        ("RoiAlign", [IMAGE, BOXES, np.array([1, 0, 1, 0])], {"output_height": 2, "output_width": 3, **how}, 1)
        for how in ({"sampling_ratio": 2}, {"mode": "max", "coordinate_transformation_mode": "output_half_pixel"})
    ),
    ("MaxRoiPool", [IMAGE, np.insert(BOXES, 0, [1, 0, 1, 0], 1)], {"pooled_shape": [2, 3]}, 1),
    ("SoftmaxCrossEntropyLoss", [X * 40, ints(2, 4, low=-1, high=3), rand(3)], {"ignore_index": -1}, 2),
    ("Attention", [Q, K, K + 1, HIDES_A_ROW], {"softcap": 2.0}, 1),
    ("Attention", [Q, K, K + 1, randn(3, 7), PAST, PAST], {"is_causal": 1, "qk_matmul_output_mode": 2}, 4),
    ("Attention", [Q, K, K + 1, None, None, None, np.array([5, 2])], {"is_causal": 1}, 1),
    ("RotaryEmbedding", [Q, randn(9, 2), randn(9, 2), ints(2, 3)], {"rotary_embedding_dim": 4, "interleaved": 1}, 1),
    ("RNN", recurrent(1, LENGTHS, STATE), {**BOTH_WAYS, "activations": ["Relu", "Tanh"]}, 2),
    ("GRU", recurrent(3, LENGTHS, STATE), {**BOTH_WAYS, "linear_before_reset": 1}, 2),
    ("GRU", recurrent(3, directions=1), {"hidden_size": 2, "direction": "reverse", "clip": 0.5}, 2),
    ("LSTM", recurrent(4, LENGTHS, STATE, STATE + 1, randn(2, 6)), {**BOTH_WAYS, "clip": 1.5}, 3),
    ("LSTM", recurrent(4), {**BOTH_WAYS, "input_forget": 1, "activations": ["HardSigmoid", "Elu", "Softsign"] * 2}, 3),
]
