"""`x[:, a:b] = v` as Paddle exports it: a ScatterElements whose indices and updates are as long as the slice.

Where data decides `a` and `b`, as in a decoder's loop, those lengths change from turn to turn, which neither TensorRT
nor tract takes. A mask has the size of `x`.
"""

from rewriter import Op, Tensor, Unsupported, node


@node("ScatterElements", scope="optimize", name="slice_assignment")
def masked(op: Op, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    tile, spread, axis = indices.made_by("Tile"), updates.made_by("Expand"), x.axis(axis)
    view = tile and tile[0].made_by("Reshape")
    places = view and view[0].made_by("Range")
    if not (tile and view and places and spread) or reduction != "none" or places[2].constant != 1:
        raise Unsupported
    others = [dim for dim in range(x.rank) if dim != axis]
    is_along_the_axis = all(view.output.shape[dim] == 1 for dim in others) and tile[1][axis].constant == 1
    is_whole = all(indices.shape[dim] == x.shape[dim] for dim in others)
    value = spread[0]
    if not is_along_the_axis or not is_whole or value.rank != x.rank or value.shape[axis] != 1:
        raise Unsupported
    if isinstance(indices.shape[axis], int):  # then the scatter does less work
        raise Unsupported
    start, end, own = places[0], places[1], op.arange(x.size(axis), indices.dtype)
    is_inside = ~(own < start) & (own < end)
    if start.range.low < 0:
        from_the_end = own - op.tensor(x.size(axis), indices.dtype)
        is_inside |= ~(from_the_end < start) & (from_the_end < end)
    return op.Where(is_inside.unsqueeze(*others), value, x)
