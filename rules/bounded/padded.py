"""A tensor that is padded along one axis, and the sizes that hang on how much of it is true."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewriter import Op, Size, Tensor, Unsupported


@dataclass(frozen=True, eq=False)
class Count:
    """A number that only the run knows. For a dynamic size that is not padded, `bound` is the number itself."""

    value: Tensor
    bound: Size

    @property
    def is_exact(self) -> bool:
        return self.bound is self.value


@dataclass(frozen=True)
class Length:
    """`base + factor * count`. Where the count cancels, the result is a plain number again."""

    count: Count
    factor: int = 1
    base: int = 0

    @property
    def value(self) -> Tensor:
        return self.count.value * self.factor + self.base

    def __add__(self, other: "Length | int") -> "Length | int":
        if not isinstance(other, Length):
            return replace(self, base=self.base + int(other))
        if other.count is not self.count:
            raise Unsupported("it adds two sizes that depend on data")
        factor, base = self.factor + other.factor, self.base + other.base
        return Length(self.count, factor, base) if factor else base

    def __mul__(self, other: "Length | int") -> "Length | int":
        if isinstance(other, Length):
            raise Unsupported("it multiplies two sizes that are not static")
        return Length(self.count, self.factor * int(other), self.base * int(other)) if other else 0

    def __sub__(self, other: "Length | int") -> "Length | int":
        return self + other * -1

    def __rsub__(self, other: int) -> "Length | int":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Lengths:
    """A small integer tensor whose elements are numbers or `Length`s."""

    items: Any  # an array of objects

    def tensor(self, op: Op) -> Tensor:
        parts = [it.value if isinstance(it, Length) else op.tensor(int(it)) for it in self.items.flat]
        return op.stack(parts).reshape(list(self.items.shape))


@dataclass(frozen=True)
class Padded:
    """Only the first `factor * count` places along `axis` are true. The others hold anything."""

    tensor: Tensor
    axis: int
    count: Count
    factor: int = 1
    holds_places: bool = False  # all its elements, the padding too, are places that exist and count from the front

    def like(self, tensor: Tensor, axis: int | None = None) -> "Padded":
        """For a result that has the same elements."""
        return replace(self, tensor=tensor, axis=self.axis if axis is None else axis)

    def computed(self, tensor: Tensor, axis: int | None = None) -> "Padded":
        return replace(self.like(tensor, axis), holds_places=False)

    @property
    def length(self) -> Length:
        return Length(self.count, self.factor)

    @property
    def is_true(self) -> Tensor:
        """A mask that broadcasts to the tensor."""
        places = self.tensor.op.arange(self.tensor.size(self.axis))
        return (places < self.length.value).unsqueeze(*range(1, self.tensor.rank - self.axis))

    def filled(self, value: float | Tensor) -> Tensor:
        if self.tensor.dtype == bool and not isinstance(value, Tensor):
            return self.tensor | ~self.is_true if value else self.tensor & self.is_true
        return self.tensor.op.Where(self.is_true, self.tensor, value)

    def cut(self) -> Tensor:
        return self.tensor.slice(self.axis, 0, self.length.value)

    def require_other_axes(self, axes: list[int]) -> None:
        if self.axis in map(self.tensor.axis, axes):
            raise Unsupported("it works along an axis whose size depends on data")


Operand = Tensor | Padded | Lengths | None


def plain(op: Op, x: Operand) -> Tensor:
    if isinstance(x, Lengths):
        return x.tensor(op)
    if not isinstance(x, Tensor):
        raise Unsupported("the size of one of its arguments depends on data")
    return x


def optional(op: Op, x: Operand) -> Tensor | None:
    return None if x is None else plain(op, x)


def numbers(x: Operand | list[int]) -> list[Any]:
    """Of a constant."""
    if isinstance(x, list):
        return x
    if not isinstance(x, Tensor) or x.constant is None:
        raise Unsupported("it needs a constant where one is computed")
    return list(x.constant.ravel().tolist())


def as_length(size: Size) -> Length | int:
    return size if isinstance(size, int) else Length(Count(size, size))


def lengths_in(x: Operand) -> Any:
    """The elements of a small integer tensor, as an array of objects."""
    if isinstance(x, Lengths):
        return x.items
    if not isinstance(x, Tensor) or (x.rank > 1 and not x.is_constant):
        raise Unsupported("a size is computed from a tensor whose own size depends on data")
    if x.constant is not None:
        return x.constant.astype(object)
    items = np.empty(x.static(0) if x.rank else (), object)
    items[...] = [as_length(it) for it in x] if x.rank else as_length(x)
    return items


def padded_sizes(items: list[Length | int]) -> tuple[list[Size], tuple[int, Length] | None]:
    """A shape at its largest, and the one axis that is padded with its length, if there is one."""
    sizes: list[Size] = []
    found = None
    for axis, item in enumerate(items):
        if not isinstance(item, Length) or item.count.is_exact:
            sizes.append(item.value if isinstance(item, Length) else int(item))
            continue
        if found or item.base or item.factor < 0:
            raise Unsupported("its result has a size that is no plain multiple of one count")
        sizes.append(item.count.bound * item.factor)
        found = axis, item
    return sizes, found
