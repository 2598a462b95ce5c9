"""A table of few rows is cheaper to compute on than the many rows that are picked from it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rewriter import ELEMENTWISE, Op, Tensor, Unsupported, node

from .layers import require

_MOST_ELEMENTS = 2**16  # of a table
_DEEPEST = 24

Lookup = tuple[Tensor, Tensor]  # a table, and the indices of its rows


def _hot_indices(x: Tensor) -> Tensor:
    """For one-hot rows as JAX writes them, `Cast(Equal(indices, arange(n)))`. An index that matches none becomes n."""
    cast = x.made_by("Cast")
    if cast is None or (equal := cast[0].made_by("Equal")) is None:
        raise Unsupported
    op, classes = x.op, x.static(-1)
    for indices, numbers in ((equal[0], equal[1]), (equal[1], equal[0])):
        if not numbers.is_constant or indices.dtype.kind != "i" or indices.rank != x.rank or indices.shape[-1] != 1:
            continue
        if numbers.shape[-1] == classes and np.array_equal(np.ravel(np.asarray(numbers.constant)), np.arange(classes)):
            indices = indices.squeeze(-1)
            return op.Where((indices < 0) | (indices > classes), classes, indices)
    raise Unsupported


def _as_a_lookup(x: Tensor, known: dict[Tensor, Lookup], depth: int = 0) -> Lookup:
    if x not in known:
        if depth > _DEEPEST or (step := x.made_by("Gather", "MatMul", *ELEMENTWISE)) is None:
            raise Unsupported
        known[x] = _lookup_of(step.op_type, step.inputs, step.attributes, known, depth)
    return known[x]


def _lookup_of(
    op_type: str, inputs: Sequence[Tensor | None], attributes: dict[str, Any], known: dict[Tensor, Lookup], depth: int
) -> Lookup:
    """A table and indices, such that this node gives `table[indices]`."""
    given = [it for it in inputs if it is not None]
    op = given[0].op
    if op_type == "Gather":
        require(attributes.get("axis", 0) == 0 and _is_small(given[0]))
        return given[0], given[1]
    if op_type == "MatMul":
        require(given[1].is_constant and _is_small(given[1]))
        indices, table = _hot_indices(given[0]), np.asarray(given[1].constant)
        require(np.isfinite(table).all())  # or the rows that are not picked would still bring a NaN
        return op.tensor(np.pad(table, [(0, 1), (0, 0)])), indices
    looked_up = {it: _as_a_lookup(it, known, depth + 1) for it in given if not it.is_constant}
    require(len({indices for _, indices in looked_up.values()}) == 1)
    require(len({table.shape[0] for table, _ in looked_up.values()}) == 1)
    x, (_, indices) = next(iter(looked_up.items()))
    on_the_table = {it: table for it, (table, _) in looked_up.items()}
    for constant in (it for it in given if it.is_constant):
        require(set(constant.shape[:-1]) <= {1} and constant.rank <= x.rank)
        on_the_table[constant] = constant.reshape(constant.sizes[-1:])
    operands = [None if it is None else on_the_table[it] for it in inputs]
    return op.several(1, op_type, *operands, **attributes)[0], indices


def _is_small(table: Tensor) -> bool:
    return table.dtype == np.float32 and table.rank == 2 and 0 < table.static(0) * table.static(1) <= _MOST_ELEMENTS


def _looked_up(op_type: str, op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    table, indices = _lookup_of(op_type, inputs, attributes, {}, 0)
    return table.take(0, indices)


for _op_type in ("MatMul", *sorted(ELEMENTWISE)):
    node(_op_type, scope="tune", name="table_lookup")(partial(_looked_up, _op_type))
