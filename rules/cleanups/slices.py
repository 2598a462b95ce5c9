"""Slices, pads, splits and joins that undo each other, or that one node can do."""

from rewriter import Op, Producer, Tensor, node

_MOST_PARTS = 64  # of a Concat that is merged into the next, or a long chain would take quadratic time


@node("Pad", scope="optimize")
def no_padding(op: Op, it: Producer) -> Tensor | None:
    return it[0] if set(it.ints(1) or [1]) == {0} else None


def _ranges(it: Producer) -> dict[int, tuple[int, int, int]] | None:
    """A Slice's start, end and step by axis, if they are constants."""
    starts, ends = it.ints(1), it.ints(2)
    if starts is None or ends is None:
        return None
    axes = it.ints(3) if it.has(3) else range(len(starts))
    steps = it.ints(4) if it.has(4) else [1] * len(starts)
    if axes is None or steps is None:
        return None
    return dict(zip(map(it[0].axis, axes), zip(starts, ends, steps)))


@node("Slice", scope="optimize")
def one_slice(op: Op, it: Producer) -> Tensor | None:
    inner = it[0].only_from("Slice")
    if not inner or not (first := _ranges(inner)) or not (second := _ranges(it)) or first.keys() & second.keys():
        return None
    ranges = dict(sorted({**first, **second}.items()))
    starts, ends, steps = map(list, zip(*ranges.values()))
    return op.Slice(inner[0], starts, ends, list(ranges), None if set(steps) == {1} else steps)


def _axis(it: Producer) -> int:
    return it[0].axis(it.attributes.get("axis", 0))


def _parts(concat: Producer) -> list[Tensor]:
    return [part for part in concat.inputs if part is not None]


@node("Concat", scope="optimize")
def fewer_parts(op: Op, it: Producer) -> Tensor | None:
    given = _parts(it)
    if len(given) == 1:
        return given[0]
    axis, split = _axis(it), given[0].made_by("Split")
    if split and split.outputs == given and _axis(split) == axis:
        return split[0]
    parts: list[Tensor] = []
    for part in given:
        inner = part.only_from("Concat")
        if inner and _axis(inner) == axis and len(inner.inputs) < _MOST_PARTS:
            parts += _parts(inner)
        elif part.shape[axis] != 0:
            parts.append(part)
    return op.concat(parts, axis) if parts and parts != given else None


@node("Split", scope="optimize")
def parts_again(op: Op, it: Producer) -> tuple[Tensor, ...] | None:
    inner = it[0].made_by("Concat")
    if not inner or _axis(inner) != _axis(it):
        return None
    before, after = ([x.shape[_axis(it)] for x in tensors] for tensors in (_parts(inner), it.outputs))
    return tuple(_parts(inner)) if before == after else None


@node("SequenceAt", scope="optimize")
def known_item(op: Op, it: Producer) -> Tensor | None:
    inner, index = it[0].made_by("SequenceConstruct"), it[1].number
    if not inner or index is None or not -len(inner.inputs) <= index < len(inner.inputs):
        return None
    return inner.inputs[int(index)]
