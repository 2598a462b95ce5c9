"""Gives the inputs of one replacement other sizes on their dynamic axes, consistent with all that inference proved."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..graph.nodes import Array, Node, Value, is_float
from ..passes.records import Legalized
from ..runtimes.onnxruntime import Pieces
from .replacements import Piece

# One and below most windows; even and odd; multiples of 8; past where a rule or a kernel changes its method.
HARD_SIZES = (1, 2, 3, 7, 8, 16, 1031)
_GROWTH = 64  # from the inputs to the results


class Resizer:
    """`data` are the inputs that hold data. `others` follow from sizes, and are computed anew for each choice."""

    def __init__(
        self, legalized: Legalized, data: Sequence[Value], others: Iterable[Value], seen: Mapping[str, int]
    ) -> None:
        self._symbols, self._data, self._seen = legalized.symbols, data, seen
        self._named: list[Value] = []  # tensors of sizes, whose elements are known by name
        nodes: dict[Node, None] = {}
        others = list(others)
        self._is_closed = all(self._trace(value, nodes, legalized) for value in others)
        self._piece = Piece(legalized, list(nodes), others if self._is_closed else ())
        dims = [dim for value in data for dim in value.shape or ()]
        dims += [dim for value in self._named if value.sizes is not None for dim in value.sizes.flat]
        self._free = self._symbols.independent(dim for dim in dims if isinstance(dim, str))

    def _trace(self, value: Value, nodes: dict[Node, None], legalized: Legalized) -> bool:
        """Collects the nodes that compute `value` from named sizes. False if it needs more than those."""
        if value.is_constant or value in self._data or value in self._named or value.producer in nodes:
            return True
        if value.sizes is not None:
            self._named.append(value)
            return None not in value.sizes.ravel().tolist()
        node = value.producer
        if node is None or value not in legalized.from_sizes:
            return False
        closed = all(self._trace(it, nodes, legalized) for it in node.inputs if it)
        nodes[node] = None
        return closed

    def groups(self) -> list[list[str]]:
        """The sizes that can change. Those that are equal now may have to be, so they change together."""
        if not self._is_closed or any(value.shape is None for value in self._data):
            return []
        found: dict[int, list[str]] = {}
        for name in (name for name in self._free if name in self._seen):
            found.setdefault(self._seen[name], []).append(name)
        return list(found.values())

    def inputs(
        self,
        sizes: Mapping[str, int],
        held: Mapping[Value, Any],
        pieces: Pieces,
        random: np.random.Generator,
        most: int,
        results: Sequence[Value],
    ) -> dict[Value, Any] | None:
        """None if these sizes leave another one unknown, make more than `most` elements, or make huge `results`."""
        known = {name: self._seen[name] for name in self._free if name in self._seen}
        for group in self.groups():
            multiple = math.lcm(*map(self._symbols.coefficient, group))
            known |= {name: sizes[name] * multiple for name in group if name in sizes}
        try:
            shapes = {it: [self._symbols.number(dim, known, self._seen) for dim in it.shape or ()] for it in self._data}
            number = np.frompyfunc(lambda dim: self._symbols.number(dim, known, self._seen), 1, 1)
            found = {it: np.asarray(number(it.sizes), it.dtype) for it in self._named if it.sizes is not None}
        except (KeyError, ZeroDivisionError):
            return None
        if any(min(shape, default=0) < 0 for shape in shapes.values()) or sum(map(math.prod, shapes.values())) > most:
            return None
        with suppress(KeyError, ZeroDivisionError):  # as when one pixel is stretched to a given size
            grown = ([self._symbols.number(dim, known, self._seen) for dim in it.shape or ()] for it in results)
            if sum(map(math.prod, grown)) > _GROWTH * most:
                return None
        shortest = min(filter(None, sizes.values()), default=1)
        found |= {it: resized(held[it], shape, shortest, random) for it, shape in shapes.items()}
        return found | self._piece.run(pieces, found)


def resized(array: Array, shape: Sequence[int], shortest: int, random: np.random.Generator) -> Array:
    """New values in the range of the old ones. Integers may be indices, so they stay below the `shortest` new size."""
    if array.shape == tuple(shape) and array.dtype.kind not in "iu":
        return array
    if is_float(array.dtype):
        finite = array[np.isfinite(array)].astype(np.float64)
        low, high = (finite.min(), finite.max()) if finite.size > 3 else (0.1, 0.9)
        return np.asarray(random.uniform(max(low, -1e30), min(high, 1e30), shape)).astype(array.dtype)
    tiled = np.resize(array, shape)
    if array.dtype.kind not in "iu" or not array.size or array.dtype.itemsize < 4:
        return tiled
    return np.asarray(
        np.where(tiled > 0, (tiled - 1) % max(shortest - 1, 1) + (shortest > 1 or array.all()), tiled), array.dtype
    )
