"""What old nodes meant. ONNX Runtime has no kernel for most of them, and ONNX's evaluator reads them as new ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import scipy

from rewriter import Array

from ..aten.references import layers, pooling


def divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def broadcasting(meaning: Callable[..., Any], a: Array, b: Array, *, broadcast: bool, axis: Any, **_: Any) -> Any:
    if broadcast and axis is not None and b.size != 1:
        shape = [1] * a.ndim
        shape[axis % a.ndim : axis % a.ndim + b.ndim] = b.shape
        b = b.reshape(shape)
    return meaning(a, b)


def prelu(x: Array, slope: Array, **_: Any) -> Array:
    if slope.ndim == 1 and x.ndim > 1:
        return np.moveaxis(np.where(np.moveaxis(x, 1, -1) < 0, slope, 1), -1, 1) * x
    return np.where(x < 0, slope * x, x)


def gemm(a: Array, b: Array, c: Array, **given: Any) -> Array:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    return np.asarray(given.get("alpha", 1) * product + given.get("beta", 1) * np.broadcast_to(c, product.shape))


def mean_variance_normalization(x: Array, *, across_channels: bool, normalize_variance: bool) -> Array:
    axes = None if across_channels else (0, *range(2, x.ndim))
    x = x - x.max(axes, keepdims=True)  # so that a constant input has a mean of exactly 0
    deviation = np.maximum(x.std(axes, keepdims=True), 1e-9) if normalize_variance else 1
    return np.asarray((x - x.mean(axes, keepdims=True)) / deviation)


def crop(x: Array, *, border: list[int], scale: list[int] | None) -> Array:
    height, width = scale or (x.shape[2] - border[1] - border[3], x.shape[3] - border[0] - border[2])
    if min(height, width) < 0:
        raise ValueError(f"an image of {x.shape} is smaller than its border")
    return x.take(border[1] + np.arange(height), 2).take(border[0] + np.arange(width), 3)


def dynamic_slice(x: Array, starts: Array, ends: Array, axes: Array | None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end in zip(range(len(starts)) if axes is None else axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]


def _filled_shape(x: Array | None, *, shape: Any, extra_shape: Any, input_as_shape: bool) -> list[int]:
    return (shape or []) if x is None else [*(x.tolist() if input_as_shape else x.shape), *(extra_shape or [])]


def constant_fill(x: Array | None, *, value: float, dtype: int, **given: Any) -> Array:
    return np.full(_filled_shape(x, **given), value).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))


def given_tensor_fill(x: Array | None, *, values: list[float], **given: Any) -> Array:
    return np.array(values, np.float32).reshape(_filled_shape(x, **given))


def upsample(x: Array, scales: Array, *, mode: str) -> Array:
    if len(scales) != x.ndim or not (scales >= 1).all():
        raise ValueError(f"the scales {scales} do not enlarge an input of {x.shape}")
    for axis, scale in enumerate(scales.astype(np.float32)):
        at = np.arange(int(x.shape[axis] * scale), dtype=np.float32) / scale
        before, after = (x.take(at.astype(np.intp) + step, axis, mode="clip") for step in (0, 1))
        share = (at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = before if mode == "nearest" or scale == 1 else before * (1 - share) + after * share
    return x


def max_pool(x: Array, *, kernel_shape: list[int], pads: list[int], **given: Any) -> Any:
    window = given.get("strides", [1]), pads, given.get("dilations"), given.get("ceil_mode", False)
    return pooling.max_pool(len(pads), x, kernel_shape, *window)[0]


def average_pool(x: Array, *, kernel_shape: list[int], pads: list[int], **given: Any) -> Any:
    window = given.get("strides", [1]), pads, given.get("ceil_mode", False), given.get("count_include_pad", False)
    return pooling.avg_pool(len(pads), x, kernel_shape, *window, None)


def first_upsample(x: Array, *, height_scale: float, width_scale: float, mode: str) -> Array:
    return upsample(x, np.array([1, 1, height_scale, width_scale]), mode=mode)


def first_average_pool(x: Array, *, kernel_shape: list[int], **given: Any) -> Array:
    n, auto_pad = len(kernel_shape), given.get("auto_pad", "NOTSET")
    strides, sizes = np.array(given.get("strides", [1] * n)), np.array(x.shape[2:])
    pads = np.reshape(given.get("pads", [0] * 2 * n), (2, n))
    if auto_pad.startswith("SAME"):
        total = np.maximum((sizes - 1) // strides * strides + kernel_shape - sizes, 0)
        pads = np.array([total // 2, total - total // 2])[:: 1 if auto_pad == "SAME_UPPER" else -1]

    def sums(values: Array) -> Any:
        padded = np.pad(values, [(0, 0), (0, 0), *pads.T])
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape, tuple(range(2, x.ndim)))
        return windows[:, :, *(slice(None, None, it) for it in strides)].sum(tuple(range(-n, 0)))

    return np.asarray(sums(x) / sums(np.ones_like(x[:1, :1])))


def batch_norm(x: Array, *parameters: Array, epsilon: float, **_: Any) -> Array:
    scale, bias, mean, variance = (it.reshape(*it.shape, *[1] * (x.ndim - 1 - it.ndim)) for it in parameters)
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5, **_: Any) -> Array:
    return layers.instance_norm(x, scale, bias, None, None, True, 0, epsilon, False)


_GATES = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _step(op_type: str, f: list[Any], fed: Array, h: Array, c: Array, r: Array, bias: Array, late: bool) -> list[Array]:
    """`late` applies a GRU's reset gate after the product."""
    back = h @ r.T + bias
    if op_type == "RNN":
        return [f[0](fed + back), c]
    if op_type == "LSTM":
        enter, leave, forget, new = np.split(fed + back, 4, 1)
        c = f[0](forget) * c + f[0](enter) * f[1](new)
        return [f[0](leave) * f[2](c), c]
    n = 2 * h.shape[1]
    update, reset = np.split(f[0](fed + back)[:, :n], 2, 1)
    new = f[1](fed[:, n:] + (reset * back[:, n:] if late else (reset * h) @ r[n:].T + bias[n:]))
    return [(1 - update) * new + update * h, c]


def recurrent(op_type: str, x: Array, w: Array, r: Array, *optional: Any, **given: Any) -> tuple[Array, ...]:
    bias, lengths, *initial = [*optional, None, None, None, None][:4]
    if lengths is not None and not np.all((lengths >= 0) & (lengths <= len(x))):
        raise ValueError(f"the lengths do not fit {len(x)} steps")
    ways, width = 1 + (given.get("direction") == "bidirectional"), given.get("hidden_size") or r.shape[2]
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type] * width
    shapes = [
        (w, (ways, rows, x.shape[2])),
        (r, (ways, rows, width)),
        (bias, (ways, 2 * rows)),
        (lengths, x.shape[1:2]),
    ]
    shapes += [(it, (ways, x.shape[1], width)) for it in initial]
    if any(it is not None and it.shape != shape for it, shape in shapes):
        raise ValueError("the weights and states do not fit the attributes")
    bias = np.zeros((len(w), 2 * w.shape[1])) if bias is None else bias
    state = np.stack([np.zeros((len(w), x.shape[1], r.shape[2])) if it is None else it for it in initial])
    functions = {"Relu": lambda it: np.maximum(it, 0), "Sigmoid": scipy.special.expit, "Tanh": np.tanh}
    gates, y = len(_GATES[op_type]), np.zeros((len(x), *state.shape[1:]))
    for way in range(len(w)):
        f = [functions[name] for name in given.get("activations", _GATES[op_type] * 2)[way * gates :][:gates]]
        fed_bias, back_bias = np.split(bias[way], 2)
        for t in range(len(x))[:: -1 if way or given.get("direction") == "reverse" else 1]:
            fed, running = x[t] @ w[way].T + fed_bias, True if lengths is None else (t < lengths)[:, None]
            after = _step(
                op_type, f, fed, state[0, way], state[1, way], r[way], back_bias, given.get("linear_before_reset", 0)
            )
            state[:, way], y[t, way] = np.where(running, after, state[:, way]), after[0] * running
    return (y, *state)[: 3 if op_type == "LSTM" else 2]
