"""DFT, STFT and the windows, for targets that refuse them and opsets that lack them."""

import math
from functools import partial
from typing import Any

import numpy as np
import onnx

from rewriter import Complex, Op, Size, Tensor, Unsupported, node

from ..aten.complex import view_as_complex, view_as_real
from ..kernels.fourier import Transform, short_time, transform
from ..kernels.parts import Value, part_of


def _signal(op: Op, x: Tensor) -> Value:
    return view_as_complex(op, x) if x.static(-1) == 2 else x.squeeze(-1)


@node("DFT", widen=True, limits="a constant axis")
def dft(
    op: Op, x: Tensor, dft_length: Size | None = None, axis: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Tensor:
    dim, to_real = x.axis(axis), inverse and onesided
    n = dft_length if dft_length is not None else 2 * (x.size(dim) - 1) if to_real else x.size(dim)
    how = Transform(n, inverse, inverse, "input" if to_real else "output" if onesided else None)
    y = transform(op, _signal(op, x), dim, how, operator=False)
    return view_as_real(op, y) if isinstance(y, Complex) else y.unsqueeze(-1)


@node("STFT", name="STFT.three_axes", repairs=True, limits="repairs a signal of two axes, which ONNX Runtime accepts")
def stft_of_two_axes(op: Op, signal: Tensor, *inputs: Tensor | None, **attributes: int) -> Tensor:
    if signal.rank != 2:
        raise Unsupported
    return op.STFT(signal.unsqueeze(2), *inputs, **attributes)


@node("STFT", widen=True)
def stft(
    op: Op,
    signal: Tensor,
    frame_step: Size,
    window: Tensor | None = None,
    frame_length: Size | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    x = signal if signal.rank == 2 else _signal(op, signal)
    n = frame_length if frame_length is not None else part_of(x).size(1) if window is None else window.size(0)
    weights = op.full([n], 1, signal.dtype) if window is None else window
    return view_as_real(op, short_time(op, x, weights, frame_step, Transform(n, half="output" if onesided else None)))


def cosine_window(
    weights: tuple[float, ...], op: Op, size: Size, *, periodic: bool = True, output_datatype: int = 1
) -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(output_datatype)
    exact = np.float64 if dtype == np.float64 else np.float32
    angles = op.arange(size, exact) * math.tau / op.tensor(size if periodic else size - 1, exact)
    terms = (weight * op.Cos(k * angles) for k, weight in enumerate(weights) if k)
    return sum(terms, op.tensor(weights[0], exact)).cast(dtype)


node("HannWindow")(partial(cosine_window, (0.5, -0.5)))
node("BlackmanWindow")(partial(cosine_window, (0.42, -0.5, 0.08)))


@node("HammingWindow")
def hamming_window(op: Op, size: Size, *, alpha: float = 25 / 46, beta: float = 21 / 46, **attributes: Any) -> Tensor:
    return cosine_window((alpha, -beta), op, size, **attributes)


@node("MelWeightMatrix")
def mel_weights(
    op: Op, bands: Size, dft_length: Size, sample_rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """Triangles between whole bins that lie evenly on the mel scale, which is a multiple of log(1 + f / 700)."""
    first, last = (op.Log(1 + edge.cast(np.float64) / 700) for edge in (low, high))
    mels = first + op.arange(bands + 2, np.float64) * (last - first) / op.tensor(bands + 2, np.float64)
    hertz = op.concat([low.cast(np.float64).reshape([1]), 700 * (op.Exp(mels[1:]) - 1)])
    edges = op.Floor(op.tensor(dft_length + 1, np.float64) * hertz / sample_rate.cast(np.float64))
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], op.arange(dft_length // 2 + 1, np.float64)[:, None]
    rising, falling = 1 - (centre - bins) / op.Max(centre - left, 1), 1 - (bins - centre) / op.Max(right - centre, 1)
    return op.Relu(op.Min(rising, falling)).cast(onnx.helper.tensor_dtype_to_np_dtype(output_datatype))
