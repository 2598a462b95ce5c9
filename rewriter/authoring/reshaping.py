"""How a Reshape to given sizes is spelled. Runtimes do best with a constant, and an empty axis rules some out."""

import math
from collections.abc import Sequence
from contextlib import suppress

from ..errors import Unsupported
from .emitter import Emitter
from .empty_axes import reshaped_exactly, takes_empty_axes
from .tensor import Builder, Size, Tensor, as_constant


class Reshaping:
    """One of `sizes` may be -1, and a 0 means an empty axis. In the node itself a 0 copies a size."""

    def __init__(self, op: Builder, emitter: Emitter, x: Tensor, sizes: Sequence[Size]) -> None:
        self._op, self._emitter, self._x, self._sizes = op, emitter, x, list(sizes)
        self._old, self._symbols = x._value.shape, emitter.inference.symbols
        shape = list(op._shape_of(sizes))
        if -1 in shape and self._old is not None:
            others = self._symbols.product(dim for dim in shape if dim != -1)
            rest = self._symbols.quotient(self._symbols.product(self._old), others)
            shape[shape.index(-1)] = -1 if rest is None else rest
        self._new = tuple(shape)

    def emitted(self) -> Tensor:
        op, x = self._op, self._x
        if self._new == self._old:
            return x
        if self._old == () and self._new == (1,):
            return x.unsqueeze(0)
        if 0 in self._new:
            sizes = [dim if isinstance(dim, int) else size for dim, size in zip(self._new, self._sizes)]
            return op.full(sizes, 0, x.dtype)
        result = self._with_any_axis_empty()
        if result is None:
            result = self._with_only_the_batch_empty()
        return op._shaped(result, self._new)

    def _with_any_axis_empty(self) -> Tensor | None:
        """None where the target has no such axes, or a constant says all the sizes anyway."""
        op, target = self._op, self._emitter.target
        if not takes_empty_axes(target, self._emitter.source) or -1 in self._sizes:
            return None
        if as_constant(self._new, self._old or ()) is not None:
            return None
        if target.max_rank and len(self._new) > target.max_rank:  # it is bypassed later, by the sizes that it states
            return op.Reshape(self._x, self._sizes)
        with suppress(Unsupported), self._emitter.attempt():
            return reshaped_exactly(op, self._x, self._sizes)
        return None

    def _with_only_the_batch_empty(self) -> Tensor:
        spelled = [self._spelled(axis) for axis in range(len(self._new))]
        may_be_empty = [axis for axis, dim in enumerate(self._new) if self._symbols.may_be_empty(dim)]
        if len(may_be_empty) == 1 and spelled[batch := may_be_empty[0]] != -1:
            # Beside an empty axis a -1 could be anything, and a computed 0 would copy a size.
            spelled = [self._left_over(batch) if size == -1 else size for size in spelled]
            if (computed := _computed(spelled)) and -1 not in spelled:
                if computed != [batch]:  # ONNX Runtime's optimiser would make a -1 of a lone computed size
                    exact = [self._x.size(axis) if size == 0 else size for axis, size in enumerate(spelled)]
                    with suppress(Unsupported):
                        return self._as_it_is(exact, allowzero=1)
                spelled[batch] = -1
        elif len(computed := _computed(spelled)) == 1 and -1 not in spelled:
            spelled[computed[0]] = -1
        may_be_avoided = bool(self._emitter.legality.choices.avoided)  # a runtime may not find the size of a -1
        if may_be_avoided and -1 in spelled and -1 not in self._sizes:
            for form in (spelled, self._sizes):
                with suppress(Unsupported), self._emitter.legality.last_resort(False):
                    return self._as_it_is(form)
        return self._op.Reshape(self._x, spelled)

    def _spelled(self, axis: int) -> Size:
        dim = self._new[axis]
        if isinstance(dim, int):
            return dim
        is_copied = self._old is not None and self._old[axis : axis + 1] == (dim,)
        return 0 if is_copied else self._sizes[axis]

    def _left_over(self, batch_axis: int) -> Size:
        """What the -1 stands for, computed without the batch; or -1 if the input has no such axis."""
        x, batch = self._x, self._new[batch_axis]
        if batch not in (self._old or ()):
            return -1
        before = [x.size(axis) for axis in range(x.rank) if axis != x.shape.index(batch)]
        after = [size for size, dim in zip(self._sizes, self._op._shape_of(self._sizes)) if dim not in (batch, -1)]
        return math.prod(before) // math.prod(after)

    def _as_it_is(self, sizes: Sequence[Size], **attributes: int) -> Tensor:
        """Raises Unsupported where another form would be needed."""
        return self._op._emit(1, "Reshape", [self._x, self._op.tensor(sizes)], attributes)[0]


def _computed(sizes: Sequence[Size]) -> list[int]:
    return [axis for axis, size in enumerate(sizes) if isinstance(size, Tensor)]
