"""The changes of type, layout and batch, as they apply to arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..graph.nodes import DType
from .layouts import inverse


@dataclass(frozen=True)
class Conversion:
    """All by the name of an input or output."""

    types: Mapping[str, tuple[DType, DType]] = field(default_factory=dict)  # the old and the new
    orders: Mapping[str, list[int]] = field(default_factory=dict)  # the new tensor is the old one, transposed by this
    batch: Mapping[str, int] = field(default_factory=dict)  # its axis in the old layout

    def in_new_layout(self, name: str, array: Any) -> Any:
        if name in self.orders and np.ndim(array) == len(self.orders[name]):
            return np.ascontiguousarray(np.transpose(array, self.orders[name]))
        return array

    def as_old(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """In the old types and layouts, still with all rows."""
        found = dict(arrays)
        for name in found.keys() & self.orders.keys():
            found[name] = np.ascontiguousarray(found[name].transpose(inverse(self.orders[name])))
        for name in found.keys() & self.types.keys():
            with np.errstate(all="ignore"):
                found[name] = found[name].astype(self.types[name][0])
        return found

    def count(self, old: Mapping[str, Any]) -> int:
        """How many rows these arrays have, in the old layout."""
        return max((old[name].shape[axis] for name, axis in self.batch.items() if name in old), default=1)

    def rows(self, old: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for row in range(self.count(old)):
            own = {name: old[name].take([row], axis, mode="wrap") for name, axis in self.batch.items() if name in old}
            yield {**old, **own}
