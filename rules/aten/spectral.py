"""`torch.fft`, its older spellings, and the short-time transform."""

from dataclasses import replace
from functools import partial

import numpy as np

from rewriter import INT_TO_FLOAT, Complex, DType, Op, Size, Tensor, Unsupported, aten

from ..kernels.fourier import Transform, overlap_add, short_time, transform
from ..kernels.parts import Value, each_part, part_of
from .complex import view_as_complex, view_as_real
from .references import spectral as reference

_DAMPING = {"backward": 0, "ortho": 0.5, "forward": 1}  # of the forward transform
_KINDS = {
    "fft": Transform(0),
    "ifft": Transform(0, inverse=True),
    "rfft": Transform(0, half="output"),
    "ihfft": Transform(0, inverse=True, half="output"),
    "hfft": Transform(0, half="input"),
    "irfft": Transform(0, inverse=True, half="input"),
}


def _over_axes(op: Op, x: Value, kind: Transform, dims: list[int], lengths: list[Size]) -> Value:
    """Only the last of `dims` is halved. It is transformed at the real end, first or last. A length of -1 is `x`'s."""
    if len(dims) != len(lengths) or len(set(map(part_of(x).axis, dims))) != len(dims) or (kind.half and not dims):
        raise Unsupported("its axes repeat, are missing or do not match its lengths")
    if kind.half == "output" and isinstance(x, Complex):
        raise Unsupported("a one-sided transform needs a real input")
    steps = []
    for dim, n in zip(dims, lengths):
        half = kind.half if dim == dims[-1] else None
        steps.append((dim, replace(kind, n=part_of(x).size(dim) if n == -1 else n, half=half)))
    # Several dynamic lengths are the sides of an image, where one alone may be a long signal.
    image = sum(isinstance(how.n, Tensor) for _, how in steps) > 1
    for dim, how in steps if kind.half == "input" else reversed(steps):
        x = transform(op, x, dim, how, operator=not (image and isinstance(how.n, Tensor)))
    return x if kind.half == "input" else Complex.of(x)


def fftn(
    kind: Transform,
    op: Op,
    x: Value,
    s: list[Size] | None = None,
    dim: list[int] | None = None,
    norm: str = "backward",
) -> Value:
    if norm not in _DAMPING:
        raise Unsupported(f"the norm {norm!r} does not exist")
    dims = list(range(-len(s or part_of(x).shape), 0)) if dim is None else dim
    lengths: list[Size] = [-1] * len(dims) if s is None else list(s)
    if kind.half == "input" and dims and lengths[-1] == -1:
        lengths[-1] = 2 * (part_of(x).size(dims[-1]) - 1)
    return _over_axes(op, x, replace(kind, damping=abs(kind.inverse - _DAMPING[norm])), dims, lengths)


def fft2(
    kind: Transform,
    op: Op,
    x: Value,
    s: list[Size] | None = None,
    dim: list[int] | None = None,
    norm: str = "backward",
) -> Value:
    return fftn(kind, op, x, s, [-2, -1] if dim is None else dim, norm)


def fft(kind: Transform, op: Op, x: Value, n: Size | None = None, dim: int = -1, norm: str = "backward") -> Value:
    return fftn(kind, op, x, None if n is None else [n], [dim], norm)


for _name, _kind in _KINDS.items():
    for _suffix, _rule, _reference in (
        ("", fft, reference.fft),
        ("2", fft2, reference.fft2),
        ("n", fftn, reference.fftn),
    ):
        aten(f"fft_{_name}{_suffix}", promote=INT_TO_FLOAT, widen=True, reference=partial(_reference, _name))(
            partial(_rule, _kind)
        )


@aten("_fft_c2c", widen=True, reference=reference.c2c)
def c2c(op: Op, x: Complex, dim: list[int], normalization: int, forward: bool) -> Value:
    return _over_axes(op, x, Transform(0, not forward, normalization / 2), dim, [-1] * len(dim))


@aten("_fft_r2c", widen=True, reference=reference.r2c)
def r2c(op: Op, x: Tensor, dim: list[int], normalization: int, onesided: bool) -> Value:
    return _over_axes(
        op, x, Transform(0, False, normalization / 2, "output" if onesided else None), dim, [-1] * len(dim)
    )


@aten("_fft_c2r", widen=True, reference=reference.c2r)
def c2r(op: Op, x: Complex, dim: list[int], normalization: int, last_dim_size: Size) -> Value:
    return _over_axes(op, x, Transform(0, True, normalization / 2, "input"), dim, [*[-1] * len(dim[1:]), last_dim_size])


# Up to PyTorch 1.7, a last axis of two stood for complex numbers.


def paired_fft(inverse: bool, op: Op, x: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    dims = list(range(-signal_ndim, 0))
    y = c2c(op, view_as_complex(op, x), dims, 1 if normalized else 2 * inverse, not inverse)
    return view_as_real(op, Complex.of(y))


aten("fft", widen=True, reference=partial(reference.paired_fft, "fft"))(partial(paired_fft, False))
aten("ifft", widen=True, reference=partial(reference.paired_fft, "ifft"))(partial(paired_fft, True))


@aten("rfft", widen=True, reference=reference.paired_rfft)
def paired_rfft(op: Op, x: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Tensor:
    return view_as_real(op, Complex.of(r2c(op, x, list(range(-signal_ndim, 0)), normalized, onesided)))


@aten("irfft", widen=True, reference=reference.paired_irfft, limits="one axis")
def paired_irfft(
    op: Op,
    x: Tensor,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    signal_sizes: list[Size] | None = None,
) -> Value:
    if signal_ndim != 1:
        raise Unsupported("over several axes, PyTorch 1.7 and older give an undefined result for most spectra")
    n = signal_sizes[0] if signal_sizes else 2 * (x.size(-2) - 1) if onesided else x.size(-2)
    return c2r(op, view_as_complex(op, x), [-1], 1 if normalized else 2, n)


def shift(inverse: bool, op: Op, x: Tensor, dim: list[int] | None = None) -> Tensor:
    for axis in range(x.rank) if dim is None else dim:
        cut = (x.size(axis) + int(not inverse)) // 2
        x = op.concat([x.slice(axis, cut), x.slice(axis, 0, cut)], axis).reshape(x.sizes)
    return x


aten("fft_fftshift", per_part=True, reference=np.fft.fftshift)(partial(shift, False))
aten("fft_ifftshift", per_part=True, reference=np.fft.ifftshift)(partial(shift, True))


def frequencies(half: bool, op: Op, n: Size, d: float = 1.0, dtype: DType | None = None, *placement: object) -> Tensor:
    bins = op.arange(n // 2 + 1) if half else (op.arange(n) + n // 2) % n - n // 2
    exact = np.promote_types(dtype or np.float32, np.float32)
    return (bins.cast(exact) / (op.tensor(n, exact) * d)).cast(dtype or exact)


aten("fft_fftfreq", reference=lambda n, d, *_: np.fft.fftfreq(n, d))(partial(frequencies, False))
aten("fft_rfftfreq", reference=lambda n, d, *_: np.fft.rfftfreq(n, d))(partial(frequencies, True))


def _window(op: Op, window: Value | None, length: int | None, n: int, dtype: DType) -> Value:
    """Centred in a frame. It stays a constant if it is one, so that it can become part of the matrix."""
    length = n if length is None else length
    if not 0 < length <= n:
        raise Unsupported(f"a window of {length} does not fit a frame of {n}")
    before, after = (op.tensor(np.zeros(size), dtype) for size in ((n - length) // 2, (n - length + 1) // 2))
    window = op.full([length], 1, dtype) if window is None else window
    return each_part(window, lambda it: op.concat([before, it.reshape([length]), after]))


def _hop(hop_length: int | None, n_fft: int) -> int:
    hop = n_fft // 4 if hop_length is None else hop_length
    if hop < 1:
        raise Unsupported(f"its hop is {hop}")
    return hop


@aten("stft", promote=INT_TO_FLOAT, widen=True, reference=reference.stft, limits="static frame and hop")
def stft(
    op: Op,
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    is_complex = isinstance(x, Complex) or isinstance(window, Complex)
    if is_complex and onesided:
        raise Unsupported("a one-sided transform needs a real input")
    how = Transform(n_fft, False, normalized / 2, None if is_complex or onesided is False else "output")
    if align_to_window and win_length is not None and win_length != n_fft:
        raise Unsupported("align_to_window is not handled for a window that is shorter than the frame")
    batch = [0] * (part_of(x).rank == 1)
    weights = _window(op, window, win_length, n_fft, part_of(x).dtype)
    y = short_time(op, each_part(x, lambda it: it.unsqueeze(*batch)), weights, _hop(hop_length, n_fft), how)
    y = y.map(lambda it: it.transpose().squeeze(*batch))
    return y if (is_complex if return_complex is None else return_complex) else view_as_real(op, y)


@aten("stft", promote=INT_TO_FLOAT, widen=True, reference=reference.centred_stft, limits="static frame and hop")
def centred_stft(
    op: Op,
    x: Value,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    center: bool,
    pad_mode: str,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    if center:
        mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
        x = each_part(x, lambda it: op.Pad(it, [*[0] * (it.rank - 1), n_fft // 2] * 2, mode=mode))
    return stft(op, x, n_fft, hop_length, win_length, window, normalized, onesided, return_complex, align_to_window)


@aten(
    "istft", promote=INT_TO_FLOAT, widen=True, reference=reference.istft, limits="static frame and hop; a real window"
)
def istft(
    op: Op,
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Value:
    z = x if isinstance(x, Complex) else view_as_complex(op, x)
    batch, hop = [0] * (z.re.rank == 2), _hop(hop_length, n_fft)
    weights = part_of(_window(op, window, win_length, n_fft, z.re.dtype))
    # A real result comes from the first half of the bins, however many there are.
    how = Transform(n_fft, True, 0.5 if normalized else 1, None if return_complex else "input")
    frames = transform(op, z.map(lambda it: it.unsqueeze(*batch).transpose()), -1, how)
    start = n_fft // 2 if center else 0
    end = (-start or None) if length is None else start + length
    envelope = overlap_add((weights**2).expand([1, z.re.size(-1), n_fft]), hop)[:, start:end]

    def signal(frames: Tensor) -> Tensor:
        y = overlap_add(frames * weights, hop)[:, start:end] / envelope
        if length is not None:
            y = y.pad({1: (0, length - y.size(1))}).reshape([y.size(0), length])
        return y.squeeze(*batch)

    return each_part(frames, signal)
