"""RNN, GRU and LSTM: first in their plainest form, one forward direction with time first, and then cell by cell."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.ordering import flipped
from ..kernels.scanning import steps_over
from .activations import RECURRENT

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

Activation = tuple[str, list[float]]  # its name, and its alpha and beta as far as it takes them


@dataclass(frozen=True)
class Layer:
    """One direction, forward and with time first. The weights and states keep their axis of directions."""

    op_type: str
    x: Tensor
    w: Tensor
    r: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    h: Tensor | None
    c: Tensor | None
    peepholes: Tensor | None
    activations: list[Activation]
    options: dict[str, Any]


def _activations(names: list[str], alphas: list[float], betas: list[float]) -> list[Activation]:
    """Only the activations that have an alpha or a beta take one from these lists."""
    waiting, found = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in RECURRENT:
            raise Unsupported(f"ONNX has no activation {name} for recurrent layers")
        given = [next(values, default) for values, default in zip(waiting, RECURRENT[name.lower()][1])]
        if None in given:
            raise Unsupported(f"its activation {name} lacks an alpha or a beta")
        found.append((name, [it for it in given if it is not None]))
    return found


def _by_direction(
    run: Callable[[Op, Layer], list[Tensor]],
    op_type: str,
    op: Op,
    x: Tensor,
    *inputs: Tensor | None,
    direction: str = "forward",
    layout: bool = False,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    """The node's results from `run`, which has to know only forward layers with time first."""
    w, r, bias, lengths, h, c, peepholes = (inputs + (None,) * 7)[:7]
    if w is None or r is None:
        raise Unsupported("it has no weights")
    if layout:
        x = x.transpose(0, 1)
        h, c = (None if it is None else it.transpose(0, 1) for it in (h, c))
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    count = len(_DEFAULT_ACTIVATIONS[op_type])
    names = activations or _DEFAULT_ACTIVATIONS[op_type] * 2
    functions = _activations(names, activation_alpha or [], activation_beta or [])

    def turned(sequence: Tensor) -> Tensor:
        if lengths is None:
            return flipped(sequence, 0)
        return op.ReverseSequence(sequence, lengths.cast(np.int64), batch_axis=1, time_axis=0)

    whole, results = Layer(op_type, x, w, r, bias, lengths, h, c, peepholes, functions, options), []
    for i, is_backward in enumerate(backwards):
        given = {name: getattr(whole, name) for name in ("w", "r", "bias", "h", "c", "peepholes")}
        own: dict[str, Any] = {name: it[i : i + 1] for name, it in given.items() if it is not None}
        own |= {"x": turned(x) if is_backward else x, "activations": functions[i * count :][:count]}
        y, *states = run(op, replace(whole, **own))
        results.append([turned(y.squeeze(1)).unsqueeze(1) if is_backward else y, *states])
    y, *states = (op.concat(parts, int(not place)) for place, parts in enumerate(zip(*results)))
    return (y.permute([2, 0, 1, 3]), *(it.transpose(0, 1) for it in states)) if layout else (y, *states)


def _as_node(op: Op, it: Layer) -> list[Tensor]:
    names = [name for name, _ in it.activations]
    alphas, betas = ([values[i] for _, values in it.activations if len(values) > i] or None for i in (0, 1))
    inputs = it.x, it.w, it.r, it.bias, it.lengths, it.h, it.c, it.peepholes
    given = {"activation_alpha": alphas, "activation_beta": betas, "hidden_size": it.r.static(2), **it.options}
    is_default = names == _DEFAULT_ACTIVATIONS[it.op_type]
    return op.several(
        2 + (it.op_type == "LSTM"), it.op_type, *inputs, activations=None if is_default else names, **given
    )


def _forward(op_type: str, op: Op, x: Tensor, *inputs: Tensor | None, **attributes: Any) -> tuple[Tensor, ...]:
    if attributes.get("direction", "forward") == "forward" and not attributes.get("layout"):
        raise Unsupported
    return _by_direction(_as_node, op_type, op, x, *inputs, **attributes)


def _complete(op_type: str, op: Op, x: Tensor, *inputs: Tensor | None, **attributes: Any) -> tuple[Tensor, ...]:
    """With its bias, its first states and all its outputs, which some converters take for granted."""
    count = 2 + (op_type == "LSTM")
    w, r, bias, lengths, *states, peepholes = (inputs + (None,) * 7)[:7]
    states = states[: count - 1]
    if w is None or r is None or attributes.get("layout") or (op.outputs == count and None not in (bias, *states)):
        raise Unsupported
    directions, size = r.size(0), r.size(2)
    if bias is None:
        bias = op.full([directions, 2 * _GATES[op_type] * size], 0, x.dtype)
    states = [op.full([directions, x.size(1), size], 0, x.dtype) if it is None else it for it in states]
    last = [] if peepholes is None else [peepholes]
    return tuple(op.several(count, op_type, x, w, r, bias, lengths, *states, *last, **attributes))


def _cell(op: Op, it: Layer, size: int) -> tuple[Tensor, Callable[..., list[Tensor]]]:
    """What the input adds to the gates at all times, and a function from one time's share and the state to the next."""
    w, r, limit = it.w[0].transpose(), it.r[0].transpose(), it.options.get("clip")
    biases: list[Tensor | int] = [0, 0] if it.bias is None else [*it.bias.reshape([2, _GATES[it.op_type] * size])]

    def activate(which: int, x: Tensor, clipped: bool = True) -> Tensor:
        name, parameters = it.activations[which]
        return RECURRENT[name.lower()][0](op.Clip(x, -limit, limit) if limit and clipped else x, *parameters)

    def gate(x: Tensor, which: int, count: int = 1) -> Tensor:
        return x.slice(-1, which * size, (which + count) * size)

    def simple(given: Tensor, h: Tensor) -> list[Tensor]:
        return [activate(0, given + h @ r)]

    def reset_first(given: Tensor, h: Tensor) -> list[Tensor]:
        gates = activate(0, gate(given, 0, 2) + h @ gate(r, 0, 2))
        new = activate(1, gate(given, 2) + (gate(gates, 1) * h) @ gate(r, 2))
        return [(1 - gate(gates, 0)) * new + gate(gates, 0) * h]

    def reset_last(given: Tensor, h: Tensor) -> list[Tensor]:
        recalled = h @ r + biases[1]
        gates = activate(0, gate(given, 0, 2) + gate(recalled, 0, 2))
        new = activate(1, gate(given, 2) + gate(gates, 1) * gate(recalled, 2))
        return [(1 - gate(gates, 0)) * new + gate(gates, 0) * h]

    def long_short(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        gates = given + h @ r  # input, output, forget, cell

        def opened(which: int, c: Tensor) -> Tensor:
            return activate(0, gate(gates, which) + (0 if it.peepholes is None else gate(it.peepholes, which) * c))

        taken = opened(0, c)
        c = (1 - taken if it.options.get("input_forget") else opened(2, c)) * c + taken * activate(1, gate(gates, 3))
        return [opened(1, c) * activate(2, c, clipped=False), c]

    if it.options.get("linear_before_reset"):
        return it.x @ w + biases[0], reset_last
    cells: dict[str, Callable[..., list[Tensor]]] = {"RNN": simple, "GRU": reset_first, "LSTM": long_short}
    return it.x @ w + (biases[0] + biases[1]), cells[it.op_type]


def _by_cells(op: Op, it: Layer) -> list[Tensor]:
    if unknown := it.options.keys() - {"hidden_size", "clip", "input_forget", "linear_before_reset"}:
        raise Unsupported(f"the attribute {min(unknown)} is not handled")
    sizes = [it.x.size(1), size := it.options.get("hidden_size") or it.r.static(2)]
    given, cell = _cell(op, it, size)
    lengths = None if it.lengths is None else it.lengths.cast(np.int64)[:, None]

    def step(t: Size, *state: Tensor) -> list[Tensor]:
        new = cell(given[t], *state)
        if lengths is None:
            return [*new, new[0]]
        running = lengths > t  # a sequence that has ended keeps its state, and gives zeros
        return [*(op.Where(running, a, b) for a, b in zip(new, state)), op.Where(running, new[0], 0)]

    starts = [op.full(sizes, 0, it.x.dtype) if state is None else state[0] for state in (it.h, it.c)]
    *states, y = steps_over(op, it.x.size(0), step, starts[: 1 + (it.op_type == "LSTM")], [sizes])
    if lengths is not None:
        states = [op.Where(lengths > 0, state, 0) for state in states]
    return [y.unsqueeze(1), *(state.unsqueeze(0) for state in states)]


for _op_type in _GATES:
    node(_op_type, name=f"{_op_type}.complete", plainer=True)(partial(_complete, _op_type))
    node(_op_type, name=f"{_op_type}.forward", plainer=True)(partial(_forward, _op_type))
    node(_op_type, widen=True, limits="a dynamic length needs Loop")(partial(_by_direction, _by_cells, _op_type))
