"""Elementary functions that ONNX lacks, or that ONNX Runtime lacks in float64, accurate over their whole range."""

import math

import numpy as np

from rewriter import Complex, Tensor


def widened(x: Tensor) -> Tensor:
    """Types of fewer than 32 bits become float32."""
    return x.cast(np.float32) if x.dtype.itemsize < 4 else x


def signbit(x: Tensor) -> Tensor:
    """True for -0 too. No operator reveals the sign of a NaN."""
    return (x < 0) | (x.op.Reciprocal(x) < 0) if x.is_float else x < 0


def copysign(x: Tensor, sign: Tensor) -> Tensor:
    # ONNX Runtime's Where turns a chosen -0 into 0, and a product does not.
    return abs(x) * x.op.Where(signbit(sign), x.op.tensor(-1, x.dtype), 1)


def log1p(x: Tensor) -> Tensor:
    """Takes back, to first order, what rounding `1 + x` added. That is nothing at the ends of the clipped range."""
    near = x.op.Clip(x, -0.5, 0.5)
    rounded = 1 + near
    return x.op.Log(1 + x) - (rounded - 1 - near) / rounded


def expm1(x: Tensor) -> Tensor:
    return x.op.Tanh(x * 0.5) * (x.op.Exp(x) + 1)


def softplus(x: Tensor) -> Tensor:
    return x.op.Relu(x) + log1p(x.op.Exp(-abs(x))) if x.dtype == np.float64 else x.op.Softplus(x)


def sigmoid(x: Tensor) -> Tensor:
    """ONNX Runtime's Sigmoid is off by 2e-4 of its value at -10, and gives 0 at -20."""
    return x.op.Reciprocal(1 + x.op.Exp(-x))


def gap(a: Tensor, b: Tensor) -> Tensor:
    """The distance, which is 0 between equal infinities."""
    return a.op.Where(a.op.Equal(a, b), 0, abs(a - b))


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.op.Max(a, b) + softplus(-gap(a, b))


def hypot(a: Tensor, b: Tensor) -> Tensor:
    """Squares only a ratio, which can neither overflow nor vanish."""
    op, a, b = a.op, abs(a), abs(b)
    small, large = op.Min(a, b), op.Max(a, b)
    length = large * op.Sqrt(1 + op.Where(small < large, small / large, 1) ** 2)
    return op.Where(op.Equal(a, math.inf) | op.Equal(b, math.inf), math.inf, length)


# Circular functions


def tan(x: Tensor) -> Tensor:
    return x.op.Sin(x) / x.op.Cos(x)


def atan(x: Tensor) -> Tensor:
    """Four halvings of the angle leave less than pi/32, where eight terms of the series reach float64."""
    x = x.op.Max(x.op.Min(x, 1e18), -1e18)
    for _ in range(4):
        x = x / (1 + x.op.Sqrt(1 + x**2))
    series = x.op.tensor(16 / 15, x.dtype)
    for odd in range(13, 0, -2):
        series = 16 / odd - x**2 * series
    return x * series


def _atan(x: Tensor) -> Tensor:
    return atan(x) if x.dtype == np.float64 else x.op.Atan(x)


def asin(x: Tensor) -> Tensor:
    return _atan(x / x.op.Sqrt((1 - x) * (1 + x)))


def acos(x: Tensor) -> Tensor:
    return 2 * _atan(x.op.Sqrt((1 - x) / (1 + x)))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    op = x.op
    slope = op.Where(op.Equal(abs(y), abs(x)), op.Sign(y) * op.Sign(x), y / x)  # also for 0/0 and inf/inf
    return _atan(slope) + copysign(signbit(x).cast(x.dtype) * math.pi, y)


# Hyperbolic functions. Squaring exp(x/2) last puts off the overflow until the result itself overflows.


def sinh(x: Tensor) -> Tensor:
    return x.op.Tanh(x) * cosh(x)


def cosh(x: Tensor) -> Tensor:
    root = x.op.Exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root**2


def tanh(x: Tensor) -> Tensor:
    """Near zero the difference would cancel, and Lambert's continued fraction takes over."""
    op, square = x.op, x * x
    small = op.Exp(abs(x) * -2)
    near = x / (1 + square / (3 + square / (5 + square / (7 + square / 9))))
    return op.Where(abs(x) < 0.125, near, op.Sign(x) * (1 - small) / (1 + small))


def _unless_huge(x: Tensor, near: Tensor) -> Tensor:
    """Far out, asinh and acosh are log(2x), and their squares would overflow."""
    return x.op.Where(x > 1e9, x.op.Log(x) + math.log(2), near)


def asinh(x: Tensor) -> Tensor:
    return x.op.Sign(x) * _unless_huge(abs(x), log1p(abs(x) + x**2 / (1 + x.op.Sqrt(1 + x**2))))


def acosh(x: Tensor) -> Tensor:
    return _unless_huge(x, log1p(x - 1 + x.op.Sqrt(x - 1) * x.op.Sqrt(x + 1)))


def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) * 0.5


FORMULAS = {
    "Tan": tan,
    "Asin": asin,
    "Acos": acos,
    "Atan": atan,
    "Sinh": sinh,
    "Cosh": cosh,
    "Asinh": asinh,
    "Acosh": acosh,
    "Atanh": atanh,
}


def standard(op_type: str, x: Tensor) -> Tensor:
    """A unary operator of ONNX, or its formula where float64 has no kernel."""
    if x.dtype == np.float64 and op_type in FORMULAS:
        return FORMULAS[op_type](x)
    return x.op.several(1, op_type, x)[0]


# Complex functions


def complex_exp(z: Complex) -> Complex:
    op = z.re.op
    return Complex(op.Cos(z.im), op.Sin(z.im)) * op.Exp(z.re)


def complex_log(z: Complex) -> Complex:
    return Complex(z.re.op.Log(hypot(z.re, z.im)), atan2(z.im, z.re))


def complex_sqrt(z: Complex) -> Complex:
    op = z.re.op
    large = op.Sqrt(hypot(z.re, z.im) * 0.5 + abs(z.re) * 0.5)
    small = op.Where(large > 0, abs(z.im) / (2 * large), large)
    return Complex(op.Where(z.re < 0, small, large), copysign(op.Where(z.re < 0, large, small), z.im))


def complex_sin(z: Complex) -> Complex:
    return Complex(z.re.op.Sin(z.re) * standard("Cosh", z.im), z.re.op.Cos(z.re) * standard("Sinh", z.im))


def complex_cos(z: Complex) -> Complex:
    return Complex(z.re.op.Cos(z.re) * standard("Cosh", z.im), -z.re.op.Sin(z.re) * standard("Sinh", z.im))


def complex_tanh(z: Complex) -> Complex:
    real, imaginary = z.re.op.Tanh(z.re), standard("Tan", z.im)
    return Complex(real, imaginary) / (Complex(z.re.op.full(real.sizes, 1, real.dtype), real * imaginary))


def complex_expm1(z: Complex) -> Complex:
    op = z.re.op
    return Complex(expm1(z.re) * op.Cos(z.im) - 2 * op.Sin(z.im * 0.5) ** 2, op.Exp(z.re) * op.Sin(z.im))


def complex_log1p(z: Complex) -> Complex:
    far, near = complex_log(z + 1), log1p(z.re * (2 + z.re) + z.im**2) * 0.5
    return Complex(z.re.op.Where(abs(z.re) + abs(z.im) < 0.5, near, far.re), far.im)


# Kahan's forms of the inverse functions: two separate roots put the branch cuts right, and nothing cancels.


def complex_asin(z: Complex) -> Complex:
    a, b = complex_sqrt(1 - z), complex_sqrt(1 + z)
    return Complex(atan2(z.re, (a * b).re), standard("Asinh", (a.conj() * b).im))


def complex_acos(z: Complex) -> Complex:
    a, b = complex_sqrt(1 - z), complex_sqrt(1 + z)
    return Complex(2 * atan2(a.re, b.re), standard("Asinh", (b.conj() * a).im))


def complex_acosh(z: Complex) -> Complex:
    a, b = complex_sqrt(z - 1), complex_sqrt(z + 1)
    return Complex(standard("Asinh", (a.conj() * b).re), 2 * atan2(a.im, b.re))


def complex_atanh(z: Complex) -> Complex:
    return (complex_log1p(z) - complex_log1p(-z)) * 0.5
