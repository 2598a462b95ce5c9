"""For `--max-rank`: a node on too many axes becomes the same node on merged ones, between reshapes.

Neighbouring axes merge wherever the operator treats them alike. The reshapes of one node and the next later cancel.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from rewriter import ELEMENTWISE, Op, Size, Tensor, Unsupported, node

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def _merging(op_type: str, limits: str = "") -> Callable[[Callable[..., Any]], Any]:
    return node(op_type, name=f"{op_type}.fewer_axes", plainer=True, limits=limits)


def _limit(op: Op, rank: Callable[[], int]) -> int:
    """The most axes that a value may have. Declines a node that has no more."""
    if op.max_rank is None or rank() <= op.max_rank:
        raise Unsupported
    return op.max_rank


def _runs(kinds: Sequence[Hashable]) -> list[list[int]]:
    """Neighbouring axes of one kind. An axis whose kind is None has size 1, and belongs to no run."""
    axes = [axis for axis, kind in enumerate(kinds) if kind is not None]
    return [list(run) for _, run in itertools.groupby(axes, kinds.__getitem__)]


def _merged(sizes: Sequence[Size], runs: Sequence[Sequence[int]]) -> list[Size]:
    return [math.prod(sizes[axis] for axis in run) for run in runs]


def _around(x: Tensor, axis: int) -> Tensor:
    """As [before, axis, after]."""
    axis = x.axis(axis)
    return x.reshape(_merged(x.sizes, [range(axis), [axis], range(axis + 1, x.rank)]))


def _with_axis(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Size]:
    return [*x.sizes[: x.axis(axis)], *sizes, *x.sizes[x.axis(axis) + 1 :]]


def _aligned(x: Tensor, rank: int) -> list[Size]:
    return [*[1] * (rank - x.rank), *x.sizes]


def _elementwise(op_type: str) -> None:
    @_merging(op_type)
    def on_merged_axes(op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        most = _limit(op, lambda: max(x.rank for x in inputs if x is not None))
        full = op.broadcast_sizes(*(x.sizes for x in inputs if x is not None))

        def runs(operands: Sequence[Tensor | None]) -> list[list[int]]:
            # Two dynamic sizes may be 1 and n or n and n, so such an axis merges with no other.
            columns = enumerate(zip(*(_aligned(x, len(full)) for x in operands if x is not None)))
            kinds = [i if len(set(it) - {1}) > 1 else tuple(size == 1 for size in it) for i, it in columns]
            return _runs([None if size == 1 else kind for size, kind in zip(full, kinds)])

        operands = list(inputs)
        for i, x in sorted(enumerate(inputs), key=lambda it: it[1] is not None and it[1].is_constant):
            if len(runs(operands)) > most and x is not None and x.rank:
                operands[i] = x.expand(full)
        groups = runs(operands)
        flat = [x if x is None or not x.rank else x.reshape(_merged(_aligned(x, len(full)), groups)) for x in operands]
        return op.several(1, op_type, *flat, **attributes)[0].reshape(full)


@_merging("Transpose")
def transpose(op: Op, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    most = _limit(op, lambda: x.rank)
    perm, sizes = perm or list(range(x.rank))[::-1], x.sizes
    order, goal = ([axis for axis in axes if sizes[axis] != 1] for axes in (range(x.rank), perm))
    while order != goal:
        blocks = [[order[i] for i in run] for run in _runs([goal.index(axis) - i for i, axis in enumerate(order)])]
        moved = sorted(blocks, key=lambda block: goal.index(block[0]))
        if len(blocks) > most:  # one block comes to its place; with three axes, all that follows it comes along
            first = next(i for i, (a, b) in enumerate(zip(blocks, moved)) if a != b)
            start = blocks.index(moved[first])
            cuts = [0, first, start, start + 1 if most > 3 else len(blocks), len(blocks)]
            done, passed, block, rest = ([*itertools.chain(*blocks[a:b])] for a, b in itertools.pairwise(cuts))
            blocks, moved = (
                [it for it in parts if it] for parts in ([done, passed, block, rest], [done, block, passed, rest])
            )
        x = x.reshape(_merged(sizes, blocks)).permute([blocks.index(block) for block in moved])
        order = [*itertools.chain(*moved)]
    return x.reshape([sizes[axis] for axis in perm])


@_merging("Expand")
def expand(op: Op, x: Tensor, shape: list[Size]) -> Tensor:
    _limit(op, lambda: max(x.rank, len(shape)))
    full = op.broadcast_sizes(x.sizes, shape)
    sizes = _aligned(x, len(full))
    kinds = ["kept" if old == new else "grown" if old == 1 else i for i, (old, new) in enumerate(zip(sizes, full))]
    for run in (run for run in _runs(kinds) if kinds[run[0]] != "kept"):
        three = [range(run[0]), run, range(run[-1] + 1, len(full))]
        x = x.reshape(_merged(sizes, three))
        sizes[run[0] : run[-1] + 1] = full[run[0] : run[-1] + 1]
        x = x.expand(_merged(sizes, three))
    return x.reshape(full)


@_merging("Tile")
def tile(op: Op, x: Tensor, repeats: list[Size]) -> Tensor:
    _limit(op, lambda: x.rank)
    for axis, times in enumerate(repeats):
        if times != 1:
            x = op.Tile(_around(x, axis), [1, times, 1]).reshape(_with_axis(x, axis, [x.size(axis) * times]))
    return x


@_merging("ConstantOfShape")
def filled(op: Op, shape: list[Size], **attributes: Any) -> Tensor:
    _limit(op, lambda: len(shape))
    return op.ConstantOfShape([math.prod(shape)], **attributes).reshape(shape)


@_merging("MatMul")
def matmul(op: Op, a: Tensor, b: Tensor) -> Tensor:
    most = _limit(op, lambda: max(a.rank, b.rank))
    if min(a.rank, b.rank) == 1:
        y = (a[None] if a.rank == 1 else a) @ (b[:, None] if b.rank == 1 else b)
        return y.squeeze(-2 if a.rank == 1 else -1)
    batch = op.broadcast_sizes(a.sizes[:-2], b.sizes[:-2])
    if b.rank == 2:
        return (a.flatten(0, -2) @ b).reshape([*batch, a.size(-2), b.size(-1)])
    columns = list(zip(*(_aligned(x, len(batch) + 2)[:-2] for x in (a, b))))
    runs = _runs(
        [None if m == n == 1 else (m == 1, n == 1) if 1 in (m, n) or m == n else i for i, (m, n) in enumerate(columns)]
    )
    if len(runs) + 2 > most:
        a, b, runs = a.expand([*batch, *a.sizes[-2:]]), b.expand([*batch, *b.sizes[-2:]]), [list(range(len(batch)))]
    left, right = (x.reshape([*_merged(_aligned(x, len(batch) + 2), runs), *x.sizes[-2:]]) for x in (a, b))
    return (left @ right).reshape([*batch, a.size(-2), b.size(-1)])


def _reduction(op_type: str) -> None:
    @_merging(op_type, "constant axes")
    def on_merged_axes(
        op: Op, x: Tensor, axes: list[int] | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor:
        most = _limit(op, lambda: x.rank)
        gone = sorted(map(x.axis, axes or (() if noop_with_empty_axes else range(x.rank))))
        sizes = [1 if axis in gone else x.size(axis) for axis in range(x.rank) if keepdims or axis not in gone]
        runs = _runs([axis in gone for axis in range(x.rank)])
        if len(runs) > most:
            runs = [[axis for axis in range(x.rank) if axis not in gone], gone]
        flat = x.permute([*itertools.chain(*runs)]).reshape(_merged(x.sizes, runs))
        return flat.reduce(op_type, [i for i, run in enumerate(runs) if run[0] in gone]).reshape(sizes)


def _along_an_axis(op_type: str, default: int) -> None:
    @_merging(op_type)
    def on_three_axes(op: Op, x: Tensor, *others: Tensor, axis: int = default, **attributes: Any) -> tuple[Tensor, ...]:
        _limit(op, lambda: x.rank)
        results = op.several(op.outputs, op_type, _around(x, axis), *others, axis=1, **attributes)
        return tuple(y.reshape(_with_axis(x, axis, y.sizes[1:-1])) for y in results)


def _quantizing(op_type: str) -> None:
    @_merging(op_type, "no blocks")
    def on_three_axes(
        op: Op, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, **attributes: Any
    ) -> Tensor:
        _limit(op, lambda: x.rank)
        if scale.rank > 1:
            raise Unsupported
        if scale.shape in ((), (1,)):
            return op.several(1, op_type, x.flatten(), scale, zero, **attributes)[0].reshape(x.sizes)
        return op.several(1, op_type, _around(x, axis), scale, zero, axis=1, **attributes)[0].reshape(x.sizes)


@_merging("LayerNormalization")
def layer_norm(
    op: Op, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, **attributes: Any
) -> Tensor:
    _limit(op, lambda: x.rank)
    inner = x.rank - x.axis(axis)
    if op.outputs > 1 or inner == x.rank or any(it is not None and it.rank > inner for it in (scale, bias)):
        raise Unsupported
    return op.LayerNormalization(x.flatten(0, -inner - 1), scale, bias, axis=1, **attributes).reshape(x.sizes)


@_merging("CumSum", "a constant axis")
def cumulative_sum(op: Op, x: Tensor, axis: int, **attributes: Any) -> Tensor:
    _limit(op, lambda: x.rank)
    return op.CumSum(_around(x, axis), 1, **attributes).reshape(x.sizes)


@_merging("Concat")
def concat(op: Op, *parts: Tensor, axis: int) -> Tensor:
    _limit(op, lambda: parts[0].rank)
    joined = op.concat([_around(part, axis) for part in parts], 1)
    return joined.reshape(_with_axis(parts[0], axis, [joined.size(1)]))


@_merging("Gather")
def gather(op: Op, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    most = _limit(op, lambda: max(x.rank, index.rank, x.rank + index.rank - 1))
    data, axis_there = (x, axis) if x.rank <= most else (_around(x, axis), 1)
    return data.take(axis_there, index.reshape([index.numel])).reshape(_with_axis(x, axis, index.sizes))


@_merging("Slice", "constant axes")
def sliced(
    op: Op,
    x: Tensor,
    starts: list[Size],
    ends: list[Size],
    axes: list[int] | None = None,
    steps: list[Size] | None = None,
) -> Tensor:
    _limit(op, lambda: x.rank)
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or itertools.repeat(1)):
        part = _around(x, axis).slice(1, start, end, step)
        x = part.reshape(_with_axis(x, axis, [part.size(1)]))
    return x


@_merging("Pad", "constant axes")
def padded(
    op: Op,
    x: Tensor,
    pads: list[Size],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    _limit(op, lambda: x.rank)
    for axis, before, after in zip(axes or range(x.rank), pads, pads[len(pads) // 2 :]):
        if before != 0 or after != 0:
            wider = op.Pad(_around(x, axis), [0, before, 0, 0, after, 0], value, mode=mode)
            x = wider.reshape(_with_axis(x, axis, [wider.size(1)]))
    return x


for _op_type in sorted(ELEMENTWISE - {"Identity"}):
    _elementwise(_op_type)
for _op_type in _REDUCTIONS.split():
    _reduction(f"Reduce{_op_type}")
for _op_type in ("Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK"):
    _along_an_axis(_op_type, -1)
for _op_type in ("DequantizeLinear", "QuantizeLinear"):
    _quantizing(_op_type)
for _op_type in ("ArgMax", "ArgMin", "Split"):
    _along_an_axis(_op_type, 0)
