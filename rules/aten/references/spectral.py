"""Fourier transforms by NumPy's FFT."""

from typing import Any

import numpy as np

from rewriter import Array

_FORWARD_NORMS, _INVERSE_NORMS = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


def fftn(name: str, x: Array, s: list[int] | None, dim: list[int] | None, norm: str) -> Any:
    dim = list(range(x.ndim))[-len(s or x.shape) :] if dim is None else dim
    lengths = [None if n == -1 else n for n in s or [-1] * len(dim)]
    if not dim:
        return x + 0j
    others: Any = np.fft.ifft if name.startswith("i") else np.fft.fft
    steps = [(others, n, axis) for n, axis in zip(lengths[:-1], dim[:-1], strict=True)]
    steps.insert(len(steps) if name in ("hfft", "irfft") else 0, (getattr(np.fft, name), lengths[-1], dim[-1]))
    for function, n, axis in steps:
        x = function(x, n, axis, norm)
    return x


def fft2(name: str, x: Array, s: list[int] | None, dim: list[int] | None, norm: str) -> Any:
    return fftn(name, x, s, [-2, -1] if dim is None else dim, norm)


def fft(name: str, x: Array, n: int | None, dim: int, norm: str) -> Any:
    return getattr(np.fft, name)(x, n, dim, norm)


def c2c(x: Array, dim: list[int], normalization: int, forward: bool) -> Any:
    name, norms = ("fft", _FORWARD_NORMS) if forward else ("ifft", _INVERSE_NORMS)
    return fftn(name, x, None, dim, norms[normalization])


def r2c(x: Array, dim: list[int], normalization: int, onesided: bool) -> Any:
    return fftn("rfft" if onesided else "fft", x, None, dim, _FORWARD_NORMS[normalization])


def c2r(x: Array, dim: list[int], normalization: int, last_dim_size: int) -> Any:
    return fftn("irfft", x, [-1] * len(dim[1:]) + [last_dim_size], dim, _INVERSE_NORMS[normalization])


def _pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def _complex(x: Array) -> Any:
    return x if np.iscomplexobj(x) else x[..., 0] + 1j * x[..., 1]


def paired_fft(name: str, x: Array, signal_ndim: int, normalized: bool) -> Array:
    return _pairs(fftn(name, _complex(x), [-1] * signal_ndim, None, _FORWARD_NORMS[normalized]))


def paired_rfft(x: Array, signal_ndim: int, normalized: bool, onesided: bool) -> Array:
    return _pairs(fftn("rfft" if onesided else "fft", x, [-1] * signal_ndim, None, _FORWARD_NORMS[normalized]))


def paired_irfft(x: Array, signal_ndim: int, normalized: bool, onesided: bool, signal_sizes: list[int] | None) -> Any:
    lengths = signal_sizes or [-1 if onesided else x.shape[-2]]
    return fftn("irfft", _complex(x), lengths, None, _FORWARD_NORMS[normalized])


def _window(window: Array | None, length: int | None, n_fft: int) -> Array:
    length = length or n_fft
    whole = np.zeros(n_fft, np.float32 if window is None else window.dtype)
    whole[(n_fft - length) // 2 :][:length] = 1 if window is None else window.reshape(length)
    return whole


def stft(
    x: Array,
    n_fft: int,
    hop: int | None,
    win_length: int | None,
    window: Array | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Any:
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[..., :: hop or n_fft // 4, :]
    frames = frames * _window(window, win_length, n_fft)
    is_complex = np.iscomplexobj(frames)
    name = "fft" if is_complex or onesided is False else "rfft"
    y = fft(name, frames, None, -1, _FORWARD_NORMS[normalized]).swapaxes(-1, -2)
    return y if return_complex or (return_complex is None and is_complex) else _pairs(y)


def centred_stft(
    x: Array, n_fft: int, hop: int | None, length: int | None, window: Array | None, center: bool, mode: str, *rest: Any
) -> Any:
    if center:
        if mode == "reflect" and n_fft // 2 >= x.shape[-1]:
            raise ValueError("the signal is too short to reflect")
        name: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], name)
    return stft(x, n_fft, hop, length, window, *rest)


def istft(
    x: Array,
    n_fft: int,
    hop: int | None,
    win_length: int | None,
    window: Array | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Any:
    x, hop, window = _complex(x), hop or n_fft // 4, _window(window, win_length, n_fft)
    if x.shape[-2] != (n_fft // 2 + 1 if onesided or (onesided is None and x.shape[-2] != n_fft) else n_fft):
        raise ValueError("the number of bins does not fit n_fft")
    frames = fft("ifft" if return_complex else "irfft", x, n_fft, -2, _FORWARD_NORMS[normalized])
    total = n_fft + hop * (x.shape[-1] - 1)
    y, envelope = np.zeros((*x.shape[:-2], total), frames.dtype), np.zeros(total, frames.real.dtype)
    for t in range(x.shape[-1]):
        y[..., t * hop : t * hop + n_fft] += frames[..., t] * window
        envelope[t * hop : t * hop + n_fft] += window**2
    start = n_fft // 2 * center
    kept = slice(start, total - start if length is None else start + length)
    if envelope[kept].min() < 1e-11:
        raise ValueError("the windows leave a gap")
    y = y[..., kept] / envelope[kept]
    return np.pad(y, [(0, 0)] * (y.ndim - 1) + [(0, (length or y.shape[-1]) - y.shape[-1])])
