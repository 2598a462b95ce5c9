"""Recurrent cells and layers."""

from functools import partial

from rewriter import Op, Tensor, Unsupported, aten

from ..standard.normalization import affine
from .references import recurrent as reference


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.size(-1) // count
    return [x.slice(-1, i * width, (i + 1) * width) for i in range(count)]


@aten("_thnn_fused_lstm_cell", widen=True, reference=reference.fused_lstm_cell, limits="no workspace output")
def fused_lstm_cell(
    op: Op,
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    i, f, g, o = _gates(affine(input_gates, None, input_bias) + affine(hidden_gates, None, hidden_bias), 4)
    cy = op.Sigmoid(f) * cx + op.Sigmoid(i) * op.Tanh(g)
    return op.Sigmoid(o) * op.Tanh(cy), cy


@aten("_thnn_fused_gru_cell", widen=True, reference=reference.fused_gru_cell, limits="no workspace output")
def fused_gru_cell(
    op: Op,
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Tensor:
    xr, xz, xn = _gates(affine(input_gates, None, input_bias), 3)
    hr, hz, hn = _gates(affine(hidden_gates, None, hidden_bias), 3)
    new = op.Tanh(xn + op.Sigmoid(xr + hr) * hn)
    return new + op.Sigmoid(xz + hz) * (hx - new)


def cell(
    kind: str,
    op: Op,
    x: Tensor,
    hx: Tensor | list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    h, *c = hx if isinstance(hx, list) else [hx]
    from_input, from_state = affine(x @ w_ih.transpose(), None, b_ih), affine(h @ w_hh.transpose(), None, b_hh)
    if kind == "lstm":
        return fused_lstm_cell(op, from_input, from_state, *c)
    if kind == "gru":
        return fused_gru_cell(op, from_input, from_state, h)
    return (op.Tanh if kind == "rnn_tanh" else op.Relu)(from_input + from_state)


# ONNX's operator, where its gates lie among PyTorch's, and its attributes for one direction.
_LAYERS: dict[str, tuple[str, list[int], dict[str, int | list[str]]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def layers(
    kind: str,
    op: Op,
    x: Tensor,
    hx: Tensor | list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    op_type, order, one_way = _LAYERS[kind]
    ways, each, states = 1 + bidirectional, 4 if has_biases else 2, hx if isinstance(hx, list) else [hx]
    if dropout and train and num_layers > 1:
        raise Unsupported("it drops values at random; export the model in eval mode", way_out="")
    if len(params) != num_layers * ways * each:
        raise Unsupported("ONNX has no LSTM with projections")
    width = params[1].static(1)
    attributes = {name: value * ways if isinstance(value, list) else value for name, value in one_way.items()}
    attributes |= {"hidden_size": width}
    rows = [gate * width + row for gate in order for row in range(width)]
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for first in range(0, num_layers * ways, ways):
        own = params[first * each : (first + ways) * each]
        w, r, *biases = (op.stack(own[i::each]).take(1, rows) for i in range(each))
        inputs = x, w, r, op.concat(biases, 1) if biases else None, None, *(it[first : first + ways] for it in states)
        direction = "bidirectional" if bidirectional else "forward"
        y, *final = op.several(1 + len(states), op_type, *inputs, direction=direction, **attributes)
        x = y.transpose(1, 2).flatten(2)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(op.concat, zip(*finals))


for kind in _LAYERS:
    aten(f"{kind}_cell", widen=True, reference=partial(reference.cell, kind))(partial(cell, kind))
    aten(kind, reference=partial(reference.layers, kind), limits="no packed sequences, projections or dropout")(
        partial(layers, kind)
    )
