"""Reads `dynamic_shapes` into named axes, and resizes the example's tensors along them."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import Dim

from ..errors import InputError
from .nesting import children

Sizes = dict[str, int]  # by the name of the axis


@dataclass(frozen=True)
class Axis:
    name: str
    example: int
    least: int = 0
    most: float = math.inf
    may_be_static: bool = False  # as `Dim.AUTO` allows


@dataclass(frozen=True)
class Place:
    """One dimension of one input, of size `factor * axis + offset`. `dim` is None for an input that is an int."""

    input: int
    dim: int | None
    axis: str
    label: str
    factor: int = 1
    offset: int = 0

    def size_in(self, inputs: Sequence[Any]) -> int:
        return int(inputs[self.input] if self.dim is None else inputs[self.input].shape[self.dim])

    def size_at(self, sizes: Sizes) -> int:
        return self.factor * sizes[self.axis] + self.offset


def specs_of(value: Any, spec: Any, name: str) -> Iterator[Any]:
    """The part of `dynamic_shapes` for each leaf. One dict of axes may stand for all tensors of a cache or a list."""
    parts = children(value)
    if parts is None:
        yield spec
        return
    if spec is None or (isinstance(spec, Mapping) and all(isinstance(key, int) for key in spec)):
        inner = [spec] * len(parts)
    elif isinstance(spec, Mapping) and spec.keys() <= parts.keys():
        inner = [spec.get(key) for key in parts]
    elif isinstance(spec, list | tuple) and len(spec) == len(parts):
        inner = list(spec)
    else:
        raise InputError(f"dynamic_shapes does not match {name}, whose parts are {', '.join(map(str, parts))}")
    for (key, part), its_spec in zip(parts.items(), inner):
        yield from specs_of(part, its_spec, str(key) if isinstance(key, str) else f"{name}[{key}]")


class Axes:
    def __init__(self, inputs: Sequence[Any], names: Sequence[str], specs: Sequence[Any]) -> None:
        self.by_name: dict[str, Axis] = {}
        self.places: list[Place] = []
        for position, (x, name, spec) in enumerate(zip(inputs, names, specs)):
            if not isinstance(x, torch.Tensor):
                self._add(position, None, int(x), spec, name)
                continue
            if not isinstance(spec, Mapping | list | tuple | None):
                raise InputError(f"dynamic_shapes for {name} must be like {{0: 'batch'}}, not {type(spec).__name__}")
            for dim, wish in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
                if not isinstance(dim, int) or not -x.ndim <= dim < x.ndim:
                    raise InputError(f"{name} has {x.ndim} axes, so its axis {dim!r} cannot be dynamic")
                self._add(position, dim % x.ndim, x.shape[dim], wish, f"{name}_dim{dim % x.ndim}")

    @property
    def example(self) -> Sizes:
        return {name: axis.example for name, axis in self.by_name.items()}

    def _add(self, position: int, dim: int | None, size: int, wish: Any, default: str) -> None:
        if wish is None or isinstance(wish, int) or wish == Dim.STATIC:
            return
        if not isinstance(wish, str | Dim | type(Dim.AUTO)):
            raise InputError(f"a dynamic axis is a name or a torch.export.Dim, not {type(wish).__name__}")
        label = wish if isinstance(wish, str) else getattr(wish, "__name__", default)
        root, factor, offset = getattr(wish, "root", wish), 1, 0
        if root is not wish:
            derived: Any = wish  # as in `2 * Dim("half") + 1`
            factor, offset = derived.fn(1) - derived.fn(0), derived.fn(0)
        name, example = getattr(root, "__name__", label), (size - offset) // factor
        if name in self.by_name and self.by_name[name].example != example:
            name = label = f"{name}_of_{default}"  # one name in a file would promise one size
        least, most = getattr(root, "min", None), getattr(root, "max", None)
        is_auto = isinstance(wish, type(Dim.AUTO)) and wish.type == Dim.AUTO.type
        axis = Axis(name, example, int(least or 0), most if isinstance(most, int) else math.inf, is_auto)
        if not axis.least <= example <= axis.most or example * factor + offset != size:
            raise InputError(f"the example's size {size} is none that the axis {label} allows")
        self.by_name.setdefault(name, axis)
        self.places.append(Place(position, dim, name, label, factor, offset))

    def fix(self, names: Collection[str]) -> None:
        """Makes these axes static."""
        self.by_name = {name: axis for name, axis in self.by_name.items() if name not in names}
        self.places = [place for place in self.places if place.axis not in names]

    def fits(self, sample: Sequence[Any], example: Sequence[Any]) -> bool:
        """Whether `sample` differs from `example` in no size but the dynamic ones."""
        return list(map(np.shape, sample)) == list(map(np.shape, self.resized(example, self.sizes_of(sample))))

    def sizes_of(self, inputs: Sequence[Any]) -> Sizes:
        return {it.axis: (it.size_in(inputs) - it.offset) // it.factor for it in self.places}

    def allows(self, sizes: Sizes) -> bool:
        axes = self.by_name.values()
        return all(sizes[it.name] == it.example or max(it.least, 1) <= sizes[it.name] <= it.most for it in axes)

    def relations(self) -> dict[str, tuple[str, ...]]:
        """Axes that the example has equal to another input's, or to a sum of two, as a mask over old and new tokens."""
        example, found = self.example, {}
        holders = {name: {it.input for it in self.places if it.axis == name} for name in example}
        for turn, name in enumerate(example):
            others = [it for it in example if it != name and holders[it].isdisjoint(holders[name]) and example[it]]
            earlier = list(example)[:turn]  # of two equal axes, the later follows the earlier
            singles = [(it,) for it in others if it in earlier]
            for terms in (*singles, *itertools.combinations(others, 2)):
                if sum(example[term] for term in terms) == example[name]:
                    found[name] = terms
                    break
        return found

    def tied(self, sizes: Sizes) -> Sizes:
        """`sizes` with the example's relations restored."""
        tied = {**self.example, **sizes}
        for name, terms in sorted(self.relations().items(), key=lambda it: len(it[1])):
            tied[name] = sum(tied[term] for term in terms)
        return tied

    def changes(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if size != self.example[name]}

    def resized(self, inputs: Sequence[Any], sizes: Sizes) -> list[Any]:
        made = list(inputs)
        for place in self.places:
            size = place.size_at(sizes)
            made[place.input] = size if place.dim is None else _stretched(made[place.input], place.dim, size)
        return made


def _stretched(x: Any, dim: int, new: int) -> Any:
    """Interpolation keeps what made the example valid: its range, its order, its signs."""
    old = x.shape[dim]
    if new == old:
        return x
    if not old:
        return x.new_ones([*x.shape[:dim], new, *x.shape[dim + 1 :]])
    at = torch.linspace(0, old - 1, new, device=x.device)
    below, above = x.index_select(dim, at.floor().long()), x.index_select(dim, at.ceil().long())
    if not (x.is_floating_point() or x.is_complex()):
        return below
    # Copies of a single row could not show that rows get mixed up.
    weight = at.frac() if old > 1 else torch.linspace(0, 0.1, new, device=x.device)
    above = above if old > 1 else above / 2
    blend = below + weight.to(x.dtype).reshape(-1, *[1] * (x.ndim - dim - 1)) * (above - below)
    return torch.where(blend.isfinite(), blend, below)
