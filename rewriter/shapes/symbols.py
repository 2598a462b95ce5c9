"""Arithmetic on sizes that are known only by name. It proves equalities and never assumes one."""

import math
from collections import Counter
from collections.abc import Iterable

from ..graph.nodes import Dim, shown


class Symbols:
    """Hands out names for sizes: `#7`, or `batch#7` for one that the user calls `batch`.

    Each axis of each input gets its own, because exports often give one name to axes that differ.
    """

    def __init__(self) -> None:
        self._count = 0
        self._derived: dict[tuple[object, ...], str] = {}
        self._products: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._sources: dict[Dim, frozenset[Dim]] = {}  # of a size that broadcasting gave
        self._signed: set[str] = set()

    def fresh(self, label: Dim | None = None) -> str:
        self._count += 1
        return f"{label or ''}#{self._count}"

    def broadcast(self, dims: Iterable[Dim]) -> Dim:
        others = [dim for dim in dims if dim != 1]
        if static := [dim for dim in others if isinstance(dim, int)]:
            return static[0]
        sources = frozenset(source for dim in others for source in self._sources.get(dim, [dim]))
        if len(sources) < 2:
            return next(iter(sources), 1)
        if (key := ("broadcast", sources)) not in self._derived:
            labels = set(map(shown, sources))
            name = self._derived[key] = self.fresh(labels.pop() if len(labels) == 1 else None)
            if len(sources) <= 16:
                self._sources[name] = sources
        return self._derived[key]

    def derived(self, *recipe: object) -> str:
        """The same name for the same computation on the same sizes."""
        if recipe not in self._derived:
            self._derived[recipe] = self.fresh()
        return self._derived[recipe]

    def is_natural(self, dim: Dim | None) -> bool:
        return dim >= 0 if isinstance(dim, int) else dim is not None and dim not in self._signed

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
        name = self.derived(op_type, *(sorted((a, b), key=str) if op_type == "Add" else (a, b)))
        natural = (self.is_natural(a), self.is_natural(b))
        if op_type == "Sub" or not (any(natural) if op_type == "Max" else all(natural)):
            self._signed.add(name)
        return name

    def _factors(self, dim: Dim) -> tuple[int, tuple[str, ...]]:
        return (dim, ()) if isinstance(dim, int) else self._products.get(dim, (1, (dim,)))

    def _from_factors(self, coefficient: int, factors: Iterable[str]) -> Dim:
        names = tuple(sorted(factors))
        if coefficient == 0 or not names:
            return coefficient
        if coefficient == 1 and len(names) == 1:
            return names[0]
        name = self.derived("product", coefficient, names)
        if len(names) <= 16:  # repeated squaring would grow without bound
            self._products[name] = coefficient, names
        if coefficient < 0 or not self._signed.isdisjoint(names):
            self._signed.add(name)
        return name
