"""A classifier reads one token of its transformer's last layer. Then that layer need compute no other.

Most of its nodes treat each row by itself, so the Gather that picks the row goes in front of them. It stops at the
values of which the keys are made, since those are needed whole.
"""

import numpy as np

from rewriter import ELEMENTWISE, Op, Producer, Tensor, node

from .layers import require

_ALONG_THE_LAST = ("LayerNormalization", "RMSNormalization", "Softmax")
_DEEPEST = 120  # nodes in a row

# For each input, the axis of which one row is needed, or None if it is needed whole.
Axes = list[int | None]


def _broadcast_axis(x: Tensor | None, axis: int, rank: int) -> int | None:
    if x is None or axis < rank - x.rank or x.shape[axis - rank] == 1:
        return None
    return axis - rank + x.rank


def _reshaped_axis(x: Tensor, y: Tensor, axis: int) -> int | None:
    """Where only the static axes after it are split or merged."""
    after = x.shape[axis + 1 :], y.shape[axis + 1 :]
    is_static = all(isinstance(size, int) for sizes in after for size in sizes)
    if x.rank <= axis or not is_static or x.shape[: axis + 1] != y.shape[: axis + 1]:
        return None
    return axis


def _axes_before(step: Producer, axis: int) -> Axes | None:
    """None if the node mixes the rows."""
    y, first = step.output, step[0]
    if step.op_type in ELEMENTWISE:
        return [_broadcast_axis(x, axis, y.rank) for x in step.inputs]
    if step.op_type in _ALONG_THE_LAST:
        are_vectors = all(x is None or x.rank <= 1 for x in step.inputs[1:])
        is_last = step.attributes.get("axis", y.rank - 1) == y.rank - 1
        return [axis] if is_last and are_vectors and axis < y.rank - 1 else None
    if step.op_type == "ReduceMean":
        axes = step[1].constant if len(step.inputs) > 1 else None
        is_last = axes is not None and axes.tolist() in ([-1], [y.rank - 1]) and first.rank == y.rank
        return [axis] if is_last and axis < y.rank - 1 else None
    if step.op_type == "MatMul":
        return [axis] if axis == y.rank - 2 and first.rank == y.rank and step[1].rank >= 2 else None
    if step.op_type == "Transpose" and "perm" in step.attributes:
        return [step.attributes["perm"][axis]]
    if step.op_type == "Reshape" and _reshaped_axis(first, y, axis) is not None:
        return [axis]
    return None


class _Row:
    """The first row, or the last, of `x` along `axis`. Each also stands for itself in a value that is broadcast."""

    def __init__(self, x: Tensor, axis: int, index: int) -> None:
        self._start, self._end = index, index + 1 or None
        self._steps: dict[tuple[Tensor, int], tuple[Producer, Axes]] = {}
        self._rows: dict[tuple[Tensor, int], Tensor] = {}
        self._whole: set[Tensor] = set()
        self.products = 0
        self._explore(x, axis, 0)

    def _explore(self, x: Tensor, axis: int, depth: int) -> None:
        if (x, axis) in self._steps or x in self._whole:
            return
        step = x.made_by() if depth < _DEEPEST else None
        axes = _axes_before(step, axis) if step and step.inputs else None
        if step is None or axes is None:
            self._need_whole(x)
            return
        self._steps[x, axis] = step, axes
        pairs = list(zip(step.inputs, [*axes, *[None] * len(step.inputs)]))
        # A Reshape's sizes are no data: the row gets sizes of its own.
        for whole in (it for it, along in pairs if it is not None and along is None and step.op_type != "Reshape"):
            self._need_whole(whole)
        for other, along in pairs:
            if other is not None and along is not None:
                self._explore(other, along, depth + 1)

    def _need_whole(self, x: Tensor) -> None:
        pending = [x]
        while pending:
            if (x := pending.pop()) not in self._whole:
                self._whole.add(x)
                step = x.made_by()
                if step and step.op_type != "Shape":
                    pending += [it for it in step.inputs if it is not None]

    def of(self, x: Tensor, axis: int) -> Tensor:
        if (x, axis) not in self._rows:
            self._rows[x, axis] = self._computed(x, axis)
        return self._rows[x, axis]

    def _computed(self, x: Tensor, axis: int) -> Tensor:
        if x in self._whole:
            return x.slice(axis, self._start, self._end)
        step, axes = self._steps[x, axis]
        inputs = [it if it is None or along is None else self.of(it, along) for it, along in zip(step.inputs, axes)]
        self.products += step.op_type == "MatMul"
        if step.op_type == "Reshape" and (row := inputs[0]) is not None:
            return row.reshape([*row.sizes[: axis + 1], *map(x.static, range(axis + 1, x.rank))])
        return step.again(*inputs)


@node("Gather", scope="tune", name="one_row")
def one_row(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    require(x.dtype == np.float32 and x.rank >= 3 and index.is_constant and index.shape in ((), (1,)))
    axis, position = x.axis(axis), int(np.asarray(index.constant).item())
    require(position in (0, -1) and x.shape[axis] != 1)
    row = _Row(x, axis, position)
    y = row.of(x, axis)
    require(row.products)
    return y if index.rank else y.squeeze(axis)
