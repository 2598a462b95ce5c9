"""Standard operators by trait. This is the only list of each."""


def _named(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They only pick or arrange the elements of their first input, or of all inputs for Concat.
MOVERS = _named("""Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""")
MEASURES = _named("Shape Size")
SELECTORS = _named("Compress NonMaxSuppression NonZero")  # data decides the size of their result
NORMS = _named("""GroupNormalization InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization
    RMSNormalization SimplifiedLayerNormalization""")
COMPARISONS = _named("Equal Greater GreaterOrEqual Less LessOrEqual")
LOGIC = _named("And Not Or Xor")
# On floats that are whole numbers, they give what they give on integers.
KEEP_INTEGERS = _named("Abs Add Clip Max Min Mul Neg ReduceMax ReduceMin ReduceSum Relu Sign Sub")
# Each element of the result follows from the elements at the same place, after broadcasting.
ELEMENTWISE = COMPARISONS | _named("""Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf
    IsNaN LeakyRelu Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor""")
# Their result may be zero or empty for most values and not for others, so a few draws do not show what they compute.
THRESHOLDS = COMPARISONS | _named("""ArgMax ArgMin Cast Ceil Clip Compress Floor HardSigmoid HardSwish If IsInf IsNaN
    Loop Max Min NonMaxSuppression NonZero OneHot QuantizeLinear Relu Round Shrink ThresholdedRelu""")
# For them NaN stands for a missing value, and is an ordinary input.
NAN_TESTS = _named("Imputer IsNaN TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor")
# An empty input makes their kernels in ONNX Runtime end the process, or may.
UNSAFE_WHEN_EMPTY = _named("""Attention Col2Im DFT DeformConv Einsum GRU GridSample LSTM LinearAttention MaxRoiPool
    MaxUnpool RNN RoiAlign STFT Scan Unique""")
