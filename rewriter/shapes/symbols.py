"""Arithmetic on sizes that are known only by name. It proves equalities and never assumes one."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ..graph.nodes import Dim, shown

Terms: TypeAlias = dict[tuple[str, ...], int]  # a sum: the coefficient of each product of names

_MOST_PARTS = 16  # of a sum or a product that is kept in parts; repeated squaring would grow without bound

# What a derived size is, given numbers for the parts of its recipe.
_FORMULAS: dict[str, Callable[..., int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Div": lambda a, b: int(a / b),
    "Max": max,
    "Min": min,
    "Slice": lambda size, start, end, step: len(range(size)[max(start, -size) : end : step]),
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
    "product": lambda *factors: math.prod(factors),
}


def _flat(parts: Iterable[Any]) -> list[Any]:
    return [it for part in parts for it in (part if isinstance(part, tuple) else [part])]


class Symbols:
    """Hands out names for sizes: `#7`, or `batch#7` for one that the user calls `batch`.

    Each axis of each input gets its own, because exports often give one name to axes that differ.
    """

    def __init__(self) -> None:
        self._count = 0
        self._derived: dict[tuple[object, ...], str] = {}
        self._products: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._sums: dict[str, Terms] = {}
        self._sources: dict[Dim, frozenset[Dim]] = {}  # of a size that broadcasting gave
        self._signed: set[str] = set()
        self.batches: set[Dim] = set()  # the first axes of the model's inputs, which users do leave empty
        self._recipes: dict[str, tuple[Any, ...]] = {}  # `_derived`, the other way round

    def fresh(self, label: Dim | None = None) -> str:
        self._count += 1
        return f"{label or ''}#{self._count}"

    def broadcast(self, dims: Iterable[Dim]) -> Dim:
        """Two dynamic sizes give a third, since either may be 1."""
        others = [dim for dim in dims if dim != 1]
        if static := [dim for dim in others if isinstance(dim, int)]:
            return static[0]
        sources = frozenset(source for dim in others for source in self._sources.get(dim, [dim]))
        if len(sources) < 2:
            return next(iter(sources), 1)
        if (key := ("broadcast", sources)) not in self._derived:
            labels = set(map(shown, sources))
            name = self._derived[key] = self.fresh(labels.pop() if len(labels) == 1 else None)
            self._recipes[name] = ("broadcast", *sorted(sources, key=str))
            if len(sources) <= _MOST_PARTS:
                self._sources[name] = sources
        return self._derived[key]

    def derived(self, *recipe: object) -> str:
        """The same name for the same computation on the same sizes."""
        if recipe not in self._derived:
            name = self._derived[recipe] = self.fresh()
            self._recipes[name] = recipe
        return self._derived[recipe]

    def is_natural(self, dim: Dim | None) -> bool:
        """Whether it is known not to be negative."""
        if isinstance(dim, int):
            return dim >= 0
        return dim is not None and dim not in self._signed

    def product(self, dims: Iterable[Dim]) -> Dim:
        parts = [self._factors(dim) for dim in dims]
        return self._from_factors(math.prod(k for k, _ in parts), (name for _, names in parts for name in names))

    def quotient(self, a: Dim, b: Dim) -> Dim | None:
        """`a / b` if it provably leaves no remainder."""
        (top, above), (bottom, below) = self._factors(a), self._factors(b)
        if bottom == 0 or top % bottom or Counter(below) - Counter(above):
            return None
        return self._from_factors(top // bottom, (Counter(above) - Counter(below)).elements())

    def apply(self, op_type: str, a: Dim | None, b: Dim | None) -> Dim | None:
        """The result of a binary ONNX operator."""
        if a is None or b is None:
            return None
        if op_type == "Mul":
            return self.product((a, b))
        if op_type == "Div" and (exact := self.quotient(a, b)) is not None:
            return exact
        if isinstance(a, int) and isinstance(b, int):
            return {"Add": a + b, "Sub": a - b, "Max": max(a, b), "Min": min(a, b)}.get(op_type)
        if (op_type in ("Add", "Sub") and b == 0) or (op_type in ("Max", "Min") and a == b):
            return a
        if op_type == "Add" and a == 0:
            return b
        if op_type == "Sub" and a == b:
            return 0
        terms = None
        if op_type in ("Add", "Sub"):
            terms = self._combined(a, b, 1 if op_type == "Add" else -1)
            if (plain := self._without_a_sum(terms)) is not None:
                return plain
        if op_type == "Add":  # so that a + b and b + a get one name
            a, b = sorted((a, b), key=str)
        name = self.derived(op_type, a, b)
        if terms is not None and len(terms) <= _MOST_PARTS:
            self._sums[name] = terms
        if self._may_be_negative(op_type, a, b):
            self._signed.add(name)
        return name

    def _may_be_negative(self, op_type: str, a: Dim, b: Dim) -> bool:
        if op_type == "Sub":
            return True
        if op_type == "Max":
            return not self.is_natural(a) and not self.is_natural(b)
        return not (self.is_natural(a) and self.is_natural(b))

    def may_be_empty(self, dim: Dim) -> bool:
        """Whether the size is 0 for an empty batch."""
        sources = (source for factor in self._factors(dim)[1] for source in self._sources.get(factor, [factor]))
        return not self.batches.isdisjoint(sources)

    def is_at_most(self, a: Dim, b: Dim) -> bool:
        """Whether `a` comes from `b` by slices, and by windows that add no more padding than they use."""
        while a != b and isinstance(a, str) and a in self._recipes:
            kind, a, *rest = self._recipes[a]
            if kind != "Slice" and not (kind == "window" and rest[0] <= 0):
                return False
        return a == b

    def independent(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that can be chosen freely, and with them decide the rest."""
        names = list(dict.fromkeys(names))
        factors = Counter(factor for name in names for factor in self._factors(name)[1])
        # Two products of one factor are tied to each other, so the factors are chosen.
        names += [factor for factor, count in factors.items() if count > 1 and factor not in names]
        return [name for name in names if self._ancestors(name).isdisjoint(names)]

    def coefficient(self, name: str) -> int:
        """A number that the size is known to be a multiple of."""
        return self._factors(name)[0]

    def number(self, dim: Dim, chosen: Mapping[str, int], otherwise: Mapping[str, int]) -> int:
        """The size, computed from those that are `chosen` if it depends on any. Raises KeyError if it is unknown."""
        if isinstance(dim, int):
            return dim
        if dim in chosen:
            return chosen[dim]
        if self._ancestors(dim).isdisjoint(chosen):
            return otherwise[dim]
        kind, *parts = self._recipes[dim]
        return _FORMULAS[kind](*(self.number(part, chosen, otherwise) for part in _flat(parts)))

    def _ancestors(self, name: str) -> set[str]:
        found, pending = set[str](), [name]
        while pending:
            parts = {it for it in _flat(self._recipes.get(pending.pop(), ())[1:]) if isinstance(it, str)} - found
            found |= parts
            pending += parts
        return found

    def _combined(self, a: Dim, b: Dim, sign: int) -> Terms:
        """`a + sign * b`."""
        terms: Counter[tuple[str, ...]] = Counter()
        for dim, times in ((a, 1), (b, sign)):
            coefficient, names = self._factors(dim)
            inner = self._sums.get(names[0]) if len(names) == 1 else None
            terms.update({it: times * coefficient * k for it, k in (inner or {names: 1}).items()})
        return {names: coefficient for names, coefficient in terms.items() if coefficient}

    def _without_a_sum(self, terms: Terms) -> Dim | None:
        """The size, if all terms but one have cancelled."""
        if not terms:
            return 0
        if len(terms) > 1:
            return None
        ((names, coefficient),) = terms.items()
        return self._from_factors(coefficient, names)

    def _factors(self, dim: Dim) -> tuple[int, tuple[str, ...]]:
        """The size as a number times some names."""
        return (dim, ()) if isinstance(dim, int) else self._products.get(dim, (1, (dim,)))

    def _from_factors(self, coefficient: int, factors: Iterable[str]) -> Dim:
        names = tuple(sorted(factors))
        if coefficient == 0 or not names:
            return coefficient
        if coefficient == 1 and len(names) == 1:
            return names[0]
        name = self.derived("product", coefficient, names)
        if len(names) <= _MOST_PARTS:
            self._products[name] = coefficient, names
        if coefficient < 0 or not self._signed.isdisjoint(names):
            self._signed.add(name)
        return name
