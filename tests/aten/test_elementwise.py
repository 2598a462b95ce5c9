import numpy as np
import pytest
from cases import EDGES, FLOATS, INF, NAN, agrees, bools, complexes, ints, randn, table
from hypothesis import given
from hypothesis import strategies as st

from rewriter import UnsupportedError
from rewriter.testing import check_rule

X, Y, Z, B = randn(2, 3, 4), randn(3, 1, seed=1), complexes(2, 3, 4), bools(2, 3, 4)
N, DIVISORS = ints(2, 3, 4, low=-9, high=9), np.array([-3, 2, 5, -1])
ROWS, COLUMNS = EDGES[:, None], EDGES[None, :]
WIDE = np.array([0, 1, -1, 7, -8, 2**31, 2**53 + 1, -(2**62) - 3, 2**63 - 1, -(2**63)])
ONCE = {"opsets": [11], "dynamic": [False]}

ANALYTIC = [
    "reciprocal",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "log",
    "log10",
    "log2",
    "sigmoid",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
]
REAL = [
    "expm1",
    "log1p",
    "erf",
    "special_entr",
    "asin",
    "acos",
    "atan",
    "asinh",
    "acosh",
    "atanh",
    "deg2rad",
    "rad2deg",
    "logit",
    "angle",
]
EXACT = [
    "abs",
    "neg",
    "sign",
    "floor",
    "ceil",
    "trunc",
    "round",
    "frac",
    "isnan",
    "isinf",
    "isposinf",
    "isneginf",
    "isfinite",
    "nan_to_num",
    "signbit",
]


@pytest.mark.parametrize("name", [*ANALYTIC, *REAL, *EXACT, "frexp", "square", "logical_not"])
def test_unary_at_the_edges(name):
    agrees(name, np.concatenate([EDGES, X.ravel()]), dtypes=FLOATS, opsets=[9], dynamic=[True])


@pytest.mark.parametrize("name", [*ANALYTIC, "abs", "sgn", "angle", "neg", "square", "isfinite", "nan_to_num"])
def test_unary_on_complex(name):
    agrees(name, Z, **ONCE)


@pytest.mark.parametrize("name", ["expm1", "log1p", "sinh", "asinh", "atanh", "asin", "atan", "sinc"])
def test_tiny_arguments_keep_their_digits(name):
    agrees(name, X * np.float32(1e-6), dtypes=FLOATS[1:], **ONCE)


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"])
def test_float64_is_not_narrowed(name):
    agrees(name, randn(200, dtype=np.float64), rtol=1e-13, atol=0, **ONCE)


@pytest.mark.parametrize(("name", "base", "powers"), [("log2", 2, range(-120, 120)), ("log10", 10, range(11))])
def test_logarithms_of_powers_are_whole(name, base, powers):
    agrees(name, np.float32([float(base) ** n for n in powers]), rtol=0, atol=0, **ONCE)


@pytest.mark.parametrize("name", ["expm1", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh", "sinc"])
@pytest.mark.parametrize("z", [Z * 2, Z * 1e-3, np.complex64([0, 0.5, -0.5, 3, -3, 0.5j, 3j, -3j])])
def test_inverse_and_shifted_functions_on_complex(name, z):
    agrees(name, z, **ONCE)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_nextafter_is_exact(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    x = np.concatenate([powers, powers * dtype(1.3), -np.nextafter(powers, dtype(0)), dtype([limits.max, INF, NAN])])
    agrees("nextafter", x[:, None], dtype([-INF, 0, 1, INF, NAN]), rtol=0, atol=0, **ONCE)


def test_spherical_bessel():
    agrees("special_spherical_bessel_j0", np.concatenate([EDGES, X.ravel()]), dtypes=FLOATS[1:], **ONCE)


def test_sigmoid_in_its_tail():
    agrees("sigmoid", X - 20, **ONCE)


@pytest.mark.parametrize(
    "name",
    [
        "mul",
        "div",
        "pow",
        "atan2",
        "hypot",
        "copysign",
        "logaddexp",
        "logaddexp2",
        "xlogy",
        "special_xlog1py",
        "heaviside",
        "maximum",
        "minimum",
        "fmax",
        "fmin",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "isclose",
        "logical_xor",
        "float_power",
    ],
)
def test_binary_at_the_edges(name):
    agrees(name, ROWS, COLUMNS, opsets=[9, 17], dynamic=[False])


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_remainders_at_the_edges(name):
    edges = np.float32([0, 1, -1, 0.1, -0.1, 2.5, -7.5, 1e-3, 90, INF, -INF, NAN])
    agrees(name, edges[:, None], edges[None, :], opsets=[9, 13], dynamic=[False])


@table(
    ("add", X, Y, 2.5),
    ("add", N, 0.5, 1),
    ("add", B, B[0], 1),
    ("sub", N.astype(np.uint8), N.astype(np.int8), 2),
    ("sub", X, Z, 1),
    ("rsub", X, 1, 3),
    ("mul", X.astype(np.float16), np.array(3, np.float64)),
    ("mul", X.astype(np.float16) / 100, 1e5),
    ("mul", Z, Z[0]),
    ("div", N, DIVISORS),
    ("div", N, DIVISORS, "floor"),
    ("div", N, DIVISORS, "trunc"),
    ("div", X, Y, "trunc"),
    ("div", Y, Z),
    ("true_divide", B, 2),
    ("remainder", N, DIVISORS),
    ("remainder", 7.5, X),
    ("fmod", WIDE, 7),
    ("pow", N, N[1]),
    ("pow", np.array([3, -3, 1, -1]), 39),
    ("pow", np.array([3, -3, 1, -1]), np.array([39, 39, 1001, 1001])),
    ("pow", 2, X),
    ("pow", EDGES, -0.5),
    ("pow", N, 0.5),
    ("pow", Z, -3),
    ("pow", Z * B, 1.5),
    ("pow", Z, Z[0]),
    ("addcmul", X, Y, X, 0.5),
    ("addcdiv", X, X, Y, -2),
    ("lerp", X, Y, 0.8),
    ("lerp", X, Y, X[0]),
    ("clamp", EDGES, -1, 2),
    ("clamp", EDGES, None, 2),
    ("clamp", EDGES, 2, -1),
    ("clamp", N, 0.5, None),
    ("clamp", N, -2, 3),
    ("clamp", X, Y, X[0]),
    ("where", B, N, 0.5),
    ("where", B, Z, 1),
    ("where", B, B[0], B[1]),
    ("masked_fill", X, B[0], -INF),
    ("masked_fill", N, B, 2.5),
    ("eq", Z, Z[0]),
    ("lt", N, 0.5),
    ("isclose", ROWS, COLUMNS, 0.5, 0.1, True),
    ("round", X * 100, 1),
    ("round", X * 100, -1),
    ("logit", EDGES, 0.1),
    ("nan_to_num", EDGES, 1.0, 2.0, -3.0),
    ("frexp", np.float32([1e-44, 3e38, 1 - 2**-24, 2**-126, 4, -8])),
    ("ldexp", X, N),
    ("ldexp", X, Y),
    ("gcd", N * 6, N[0] * 4),
    ("gcd", np.array([7540113804746346429]), np.array([4660046610375530309])),  # Fibonacci numbers
    ("lcm", N, DIVISORS),
    ("sqrt", N),
    ("floor", N),
    ("isinf", N),
    ("__and__", B, B[0]),
    ("bitwise_and", WIDE, 255),
    ("bitwise_not", B),
)
def test_types_and_arguments(row):
    agrees(*row, opsets=[9, 17])


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8])
def test_bits(dtype):
    x = np.concatenate([WIDE, ints(8, low=-(2**62), high=2**62)]).astype(dtype)
    agrees("bitwise_not", x, **ONCE)
    for name in ("and", "or", "xor"):
        agrees(f"bitwise_{name}", x[:, None], x, opsets=[9, 18], dynamic=[True])
    for name in ("left", "right"):
        agrees(f"bitwise_{name}_shift", x[:, None], np.arange(-1, 67).astype(dtype), **ONCE)


@table(
    *((name, EDGES) for name in ("relu", "relu6", "selu", "mish", "silu", "hardsigmoid", "hardswish", "log_sigmoid")),
    ("hardtanh", EDGES, -2, 0.7),
    ("leaky_relu", EDGES, 0.2),
    ("prelu", X, Y[:, 0]),
    ("prelu", X[0, 0], Y[0]),
    ("rrelu", X, 0.1, 0.3, False, None),
    ("elu", EDGES, 0.5, 2, 3),
    ("celu", EDGES, 2),
    ("gelu", X, "none"),
    ("gelu", X, "tanh"),
    ("glu", X, -1),
    ("softplus", EDGES, 1, 20),
    ("softplus", X, 3, 0.5),
    ("softshrink", EDGES, 0.5),
    ("hardshrink", EDGES, 0.5),
    ("threshold", EDGES, 0.5, -3),
    ("softmax", X, 1, None),
    ("softmax", X[0, 0, :1].reshape(()), 0, None),
    ("softmax", N, 0, np.float32),
    ("log_softmax", X * 50, 0, None),
    ("_softmax", X, -1, False),
    ("_safe_softmax", np.where(Y > 0, X, np.float32(-INF)), -1, None),
    ("dropout", X, 0.5, False),
)
def test_activations(row):
    agrees(*row, dtypes=FLOATS, opsets=[11], dynamic=[True])
    agrees(*row, opsets=[20], dynamic=[False])


@pytest.mark.parametrize(
    ("row", "why"),
    [
        (("dropout", X, 0.5, True), "model.eval"),
        (("rrelu", X, 0.1, 0.3, True, None), "model.eval"),
        (("gelu", X, "sigmoid"), "no approximation"),
        (("div", X, Y, "ceil"), "rounding_mode"),
        (("erf", Z), "must not be complex"),
        (("round", N, -1), "negative decimals"),
    ],
)
def test_refusals(row, why):
    with pytest.raises(UnsupportedError, match=why):
        check_rule(*row)


@table(("add", X, Y, 1), ("mul", X, 2.0), ("relu", X), ("clamp", X, 0, 6), ("softmax", X, 1, None), ("tanh", X))
def test_everyday_operators_are_one_node(row):
    (report,) = agrees(*row, opsets=[13], dynamic=[True])
    assert len(report.rewrites[0].replacement) == 1


TYPES = st.sampled_from([bool, np.uint8, np.int16, np.int32, np.int64, *FLOATS])


@given(st.sampled_from(["add", "mul", "maximum", "eq", "ge", "atan2"]), TYPES, TYPES, st.booleans())
def test_promotion(name, first, second, scalar):
    other = ints(4, seed=1).astype(second)
    agrees(name, ints(3, 4).astype(first), other[0, ...] if scalar else other, **ONCE)
