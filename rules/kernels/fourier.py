"""The discrete Fourier transform along one axis, and the framing of signals. docs/foreign-nodes.md has the methods."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewriter import Array, Complex, DType, Op, Size, Tensor, Unsupported

from .parts import Value, each_part, part_of

LONGEST_MATRIX = 512  # bounds a constant at 1 MB of float32


@dataclass(frozen=True)
class Transform:
    """Of `n` points, divided by `n ** damping`. `half` names the side that holds only the bins up to `n // 2`."""

    n: Size
    inverse: bool = False
    damping: float = 0
    half: Literal["input", "output"] | None = None

    @property
    def inputs(self) -> Size:
        return self.n // 2 + 1 if self.half == "input" else self.n

    @property
    def outputs(self) -> Size:
        return self.n // 2 + 1 if self.half == "output" else self.n

    def scale(self, op: Op, dtype: DType) -> Tensor | float:
        if isinstance(self.n, int):
            return math.pow(self.n, -self.damping)
        return self.n.cast(dtype) ** -self.damping if self.damping else 1

    def matrix(self, inputs: int) -> Array:
        """For a static `n`: what each of the first `inputs` points adds to each output."""
        assert isinstance(self.n, int) and isinstance(self.outputs, int)
        j = np.arange(inputs)[:, None]
        weights = np.where(2 * j % self.n, 2, 1) if self.half == "input" else 1  # most bins stand for their mirror too
        return np.asarray(_roots(j * np.arange(self.outputs), self.n, self.inverse) * weights / self.n**self.damping)


def transform(op: Op, x: Value, dim: int, how: Transform, operator: bool = True) -> Value:
    """`x` is cut or padded to fit. Without `operator`, the result has no DFT node."""
    n, dim, operator = how.n, part_of(x).axis(dim), operator and op.allows("DFT")
    if isinstance(n, int) and n < 1:
        raise Unsupported(f"a transform of {n} points does not exist")
    if part_of(x).size(dim) != how.inputs:
        x = each_part(x, lambda it: it.slice(dim, 0, op.minimum(it.size(dim), how.inputs)))
    if isinstance(n, Tensor):
        if operator:
            return _by_operator(op, x, dim, how)
        op.note("a Fourier transform of dynamic length n builds an n-by-n matrix on each run")
        return _by_matrix(op, x, dim, how)
    if n <= LONGEST_MATRIX:
        return _by_matrix(op, x, dim, how)
    if operator and not _is_smooth(n):
        return _by_operator(op, x, dim, how)
    x = each_part(_whole_input(op, x, dim, how), lambda it: it.movedim(dim, -1))
    y = (_by_factors if _is_smooth(n) else _by_chirp)(op, x, n, how)
    return _kept_output(y.map(lambda it: it.movedim(-1, dim)), dim, how)


def _roots(powers: Array, n: int, inverse: bool) -> Array:
    """Powers of the nth root of unity. Those on the axes are exact, so that a real bin stays real."""
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(n) / n)
    on_axes = 4 * np.arange(n) % n == 0
    return np.asarray(np.where(on_axes, roots.round() + 0, roots)[powers % n])


def _constant(op: Op, z: Array, dtype: DType) -> Complex:
    return Complex(op.tensor(z.real, dtype), op.tensor(z.imag, dtype))


def _by_matrix(op: Op, x: Value, dim: int, how: Transform) -> Value:
    """The matrix multiplies from the side that needs no transpose of `x`."""
    sizes, dtype, last = part_of(x).sizes, part_of(x).dtype, dim == part_of(x).rank - 1
    if isinstance(how.n, int) and isinstance(inputs := sizes[dim], int):
        matrix = _constant(op, how.matrix(inputs) if last else how.matrix(inputs).T, dtype)
    else:
        matrix = _matrix_at_run_time(op, sizes[dim], how, dtype, last)

    def product(data: Tensor, factor: Tensor) -> Tensor:
        return data @ factor if last else factor @ data

    x = x if last else each_part(x, lambda it: it.flatten(dim + 1))
    y: Value
    if isinstance(x, Tensor):
        y = product(x, matrix.re) if how.half == "input" else matrix.map(lambda it: product(x, it))
    elif how.half == "input":
        y = product(x.re, matrix.re) - product(x.im, matrix.im)
    else:
        y = x.bilinear(product, matrix)
    return each_part(y, lambda it: it.reshape([*sizes[:dim], how.outputs, *sizes[dim + 1 :]]))


def _matrix_at_run_time(op: Op, inputs: Size, how: Transform, dtype: DType, last: bool) -> Complex:
    n = op.tensor(how.n)
    j, k = op.arange(inputs).unsqueeze(int(last)), op.arange(how.outputs).unsqueeze(int(not last))
    turn = op.arange(how.n, dtype) / n.cast(dtype)
    angles = op.Where(turn > 0.5, turn - 1, turn) * (math.tau if how.inverse else -math.tau)
    sines = op.Sin(angles) * (2 * op.arange(how.n) % n).cast(bool).cast(dtype)  # exactly 0 at half a turn
    roots = Complex(op.Sin(math.pi / 2 - abs(angles)), sines) * how.scale(op, dtype)
    matrix = roots.map(lambda it: op.Gather(it, j * k % n))
    return matrix * _mirror_weights(j, n, dtype) if how.half == "input" else matrix


def _mirror_weights(bins: Tensor, n: Size, dtype: DType) -> Tensor:
    return (2 * bins % n).cast(bool).cast(dtype) + 1


def _whole_input(op: Op, x: Value, dim: int, how: Transform) -> Value:
    """All `n` points. Half a spectrum is weighted so that the real part of its transform is the result."""
    size, rank = part_of(x).size(dim), part_of(x).rank
    if how.half == "input":
        x = x * _mirror_weights(op.arange(size), how.n, part_of(x).dtype).unsqueeze(*range(1, rank - dim))
    return x if size == how.n else each_part(x, lambda it: it.pad({dim: (0, how.n - size)}))


def _kept_output(y: Complex, dim: int, how: Transform) -> Value:
    if how.half == "output":
        return y.map(lambda it: it.slice(dim, 0, how.outputs))
    return y.re if how.half == "input" else y


def _by_operator(op: Op, x: Value, dim: int, how: Transform) -> Value:
    """ONNX Runtime's float32 kernel is exact only for powers of two. Runtimes get one-sided forms wrong."""
    dtype, sizes = part_of(x).dtype, [*part_of(x).sizes[:dim], how.n, *part_of(x).sizes[dim + 1 :]]
    x = _whole_input(op, x, dim, how)
    pairs = op.stack([x.re, x.im], -1) if isinstance(x, Complex) else x.unsqueeze(-1)
    batch = [] if dim else [0]  # the operator's first axis is a batch
    pairs = op.DFT(pairs.cast(np.float64).unsqueeze(*batch), axis=dim + len(batch), inverse=how.inverse)
    pairs = pairs.cast(dtype).reshape([*sizes, 2])
    rest = Transform(how.n, damping=how.damping - how.inverse)  # the operator's inverse divides by n
    return _kept_output(Complex(pairs[..., 0], pairs[..., 1]), dim, how) * rest.scale(op, dtype)


def _divisor(n: int) -> int:
    return next(it for it in range(math.isqrt(n), 0, -1) if n % it == 0)


def _is_smooth(n: int) -> bool:
    """Whether every prime factor fits a matrix."""
    return n <= LONGEST_MATRIX or ((rows := _divisor(n)) > 1 and _is_smooth(rows) and _is_smooth(n // rows))


def _by_factors(op: Op, x: Value, n: int, how: Transform) -> Complex:
    """Cooley and Tukey: the last axis as a grid, transformed down its columns and then along its rows."""
    rows = _divisor(n)
    twiddles = _roots(np.outer(range(rows), range(n // rows)), n, how.inverse) / n**how.damping
    grid = each_part(x, lambda it: it.unflatten(-1, [rows, n // rows]))
    grid = _constant(op, twiddles, part_of(x).dtype) * transform(op, grid, -2, Transform(rows, how.inverse))
    along_rows = Transform(n // rows, how.inverse, half="output" if how.half == "output" else None)
    grid = transform(op, grid, -1, along_rows)
    return Complex.of(grid).map(lambda it: it.transpose().flatten(-2))


def _by_chirp(op: Op, x: Value, n: int, how: Transform) -> Complex:
    """Bluestein: a transform of any length is a convolution, which one of a convenient length computes."""
    dtype, length = part_of(x).dtype, 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, how.inverse)
    response = np.fft.fft(np.r_[chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]].conj()) / n**how.damping
    spectrum = transform(op, _constant(op, chirp, dtype) * x, -1, Transform(length))
    y = transform(op, _constant(op, response, dtype) * spectrum, -1, Transform(length, True, 1))
    return _constant(op, chirp, dtype) * each_part(y, lambda it: it[..., :n])


def short_time(op: Op, x: Value, window: Value, hop: Size, how: Transform) -> Complex:
    """[batch, samples] to [batch, frames, bins]."""
    cut = each_part(x, lambda it: _frames(op, it, how.n, hop))
    weights = window.constant if isinstance(window, Tensor) else None
    if weights is not None and isinstance(cut, Tensor) and isinstance(how.n, int) and how.n <= LONGEST_MATRIX:
        return _constant(op, weights[:, None] * how.matrix(how.n), cut.dtype).map(lambda it: cut @ it)
    return Complex.of(transform(op, window * cut if isinstance(window, Complex) else cut * window, -1, how))


def _frames(op: Op, x: Tensor, n: Size, hop: Size) -> Tensor:
    """Gathers the longest blocks that frames are made of, which is far quicker than single samples."""
    block = math.gcd(n, hop) if isinstance(n, int) and isinstance(hop, int) else 1
    count, blocks = (x.size(1) - n) // hop + 1, x.size(1) // block
    index = op.arange(count)[:, None] * (hop // block) + op.arange(n // block)
    gathered = op.Gather(x[:, : blocks * block].unflatten(1, [blocks, block]), index, axis=1)
    return gathered.reshape([x.size(0), count, n])


def overlap_add(x: Tensor, hop: int) -> Tensor:
    """[batch, frames, n] to [batch, samples]. Rows that are read one hop too short each start one hop later."""
    batch, count, n = x.size(0), x.size(1), x.static(2)
    layers = -(-n // hop)
    rows = x.pad({1: (0, layers), 2: (0, layers * hop - n)}).unflatten(2, [layers, hop]).transpose(1, 2).flatten(1)
    length = (count + layers - 1) * hop
    return rows[:, : layers * length].reshape([batch, layers, length]).sum(1)[:, : (count - 1) * hop + n]
