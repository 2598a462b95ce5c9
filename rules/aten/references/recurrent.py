"""Recurrent networks, step by step."""

from typing import Any

import numpy as np
import scipy

from rewriter import Array


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


def fused_lstm_cell(x: Array, h: Array, c: Array, x_bias: Any, h_bias: Any) -> tuple[Array, Array]:
    gates = np.split(_plus(x, x_bias) + _plus(h, h_bias), 4, -1)
    admit, keep, _, show = scipy.special.expit(gates)
    c = keep * c + admit * np.tanh(gates[2])
    return show * np.tanh(c), c


def fused_gru_cell(x: Array, h: Array, state: Array, x_bias: Any, h_bias: Any) -> Array:
    xs, hs = np.split(_plus(x, x_bias), 3, -1), np.split(_plus(h, h_bias), 3, -1)
    reset, update = scipy.special.expit(np.add(xs[:2], hs[:2]))
    return np.asarray((1 - update) * np.tanh(xs[2] + reset * hs[2]) + update * state)


def cell(kind: str, x: Array, state: Any, w_ih: Array, w_hh: Array, b_ih: Any = None, b_hh: Any = None) -> Any:
    if kind == "lstm":
        return fused_lstm_cell(x @ w_ih.T, state[0] @ w_hh.T, state[1], b_ih, b_hh)
    if kind == "gru":
        return fused_gru_cell(x @ w_ih.T, state @ w_hh.T, state, b_ih, b_hh)
    total = _plus(x @ w_ih.T, b_ih) + _plus(state @ w_hh.T, b_hh)
    return np.tanh(total) if kind == "rnn_tanh" else np.maximum(total, 0)


def layers(kind: str, x: Array, initial: Any, params: list[Array], *settings: Any) -> tuple[Array, ...]:
    has_biases, count, _, _, bidirectional, batch_first = settings
    x, finals, each = x.swapaxes(0, int(batch_first)), list[Any](), 2 + 2 * has_biases
    for _ in range(count):
        outputs = []
        for step in (1, -1)[: 1 + bidirectional]:
            i, seen = len(finals), []
            state = [it[i] for it in initial] if kind == "lstm" else initial[i]
            for item in x[::step]:
                state = cell(kind, item, state, *params[i * each : (i + 1) * each])
                seen.append(state[0] if kind == "lstm" else state)
            outputs.append(np.stack(seen[::step]))
            finals.append(state if kind == "lstm" else [state])
        x = np.concatenate(outputs, -1)
    return x.swapaxes(0, int(batch_first)), *map(np.stack, zip(*finals))
