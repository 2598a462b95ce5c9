"""ONNX Runtime's LSTM with 8-bit weights, which also rounds its input and each step's state to 8 bits."""

from functools import partial

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.scanning import steps_over
from .integer import dynamic_matmul
from .linear import dequantized

_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]
# One state that rounds the other way moves all later ones, and the kernel's own rounding depends on its threads.
_ROUNDING_NOISE = 0.03
Weights = tuple[Tensor, Tensor, Tensor]  # codes [inputs, 4 * hidden], scale and zero point


def _one_direction(
    op: Op, x: Tensor, w: Weights, r: Weights, bias: Tensor | None, h: Tensor, c: Tensor, lengths: Tensor | None
) -> list[Tensor]:
    """The last state and cell, and every state."""
    hidden = r[0].static(0)
    projected = dynamic_matmul(op, x, *w)

    def step(t: Size, h: Tensor, c: Tensor) -> list[Tensor]:
        gates = projected.take(0, t) + dynamic_matmul(op, h, *r)
        gates = gates if bias is None else gates + (bias[: 4 * hidden] + bias[4 * hidden :])
        opened = op.Sigmoid(gates[:, : 3 * hidden])
        i, o, f = (opened[:, n * hidden : (n + 1) * hidden] for n in range(3))
        cell = f * c + i * op.Tanh(gates[:, 3 * hidden :])
        state = o * op.Tanh(cell)
        if lengths is None:
            return [state, cell, state]
        running = (lengths > t).unsqueeze(1)
        return [op.Where(running, state, h), op.Where(running, cell, c), op.Where(running, state, 0)]

    return steps_over(op, x.size(0), step, [h, c], [h.sizes])


def _as_lstm(op: Op, x: Tensor, w: Weights, r: Weights, /, *rest: Tensor | None, **attributes: object) -> list[Tensor]:
    def floats(codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        directions = range(codes.static(0))
        return op.stack([dequantized(op, codes[i], scale[i], zero_point[i]).transpose() for i in directions])

    op.note("the LSTM computes with its 8-bit weights in float32, and no longer rounds its state to 8 bits")
    codes, scale, zero_point = op.several(3, "DynamicQuantizeLinear", x)
    rounded = dequantized(op, codes, scale, zero_point)
    return op.several(3, "LSTM", rounded, floats(*w), floats(*r), *rest, **attributes)


def _lstm(
    is_exact: bool,
    op: Op,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    hidden_size: int,
    direction: str = "forward",
    **options: object,
) -> tuple[Tensor, ...]:
    """A loop rounds as the kernel does. Rare options, and a target without one, get ONNX's LSTM in float32."""
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(direction)
    if backwards is None:
        raise Unsupported(f"the direction {direction} is not known")
    is_usual = str(options.get("activations", "")).lower() in ("", str(_ACTIVATIONS * len(backwards)))
    is_plain = is_usual and peepholes is None and not options.get("clip") and not options.get("input_forget")
    if is_exact and (not is_plain or op.opset < 11 or not (op.allows("Loop") or op.allows("Scan"))):
        raise Unsupported
    if not is_exact:
        rest = bias, lengths, initial_h, initial_c, peepholes
        weights = (w, w_scale, w_zero_point), (r, r_scale, r_zero_point)
        return tuple(_as_lstm(op, x, *weights, *rest, hidden_size=hidden_size, direction=direction, **options))

    ends = None if lengths is None else lengths.cast(np.int64)

    def turned(sequence: Tensor) -> Tensor:
        return sequence[::-1] if ends is None else op.ReverseSequence(sequence, ends)

    results = []
    for i, backward in enumerate(backwards):
        h, c = (op.full([x.size(1), hidden_size], 0, x.dtype) if it is None else it[i] for it in (initial_h, initial_c))
        weights = (w[i], w_scale[i], w_zero_point[i]), (r[i], r_scale[i], r_zero_point[i])
        h, c, y = _one_direction(
            op, turned(x) if backward else x, *weights, None if bias is None else bias[i], h, c, ends
        )
        results.append((turned(y) if backward else y, h, c))
    ys, hs, cs = zip(*results)
    return op.stack(ys, 1), op.stack(hs), op.stack(cs)


for _name, _is_exact in (("DynamicQuantizeLSTM", True), ("DynamicQuantizeLSTM.float", False)):
    node("com.microsoft::DynamicQuantizeLSTM", name=_name, noise=_ROUNDING_NOISE)(partial(_lstm, _is_exact))
