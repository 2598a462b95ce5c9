"""PyTorch's exporter counts MaxPool's indices per plane by pooling a second time. Arithmetic does the same."""

from typing import Any

from rewriter import Op, Tensor, Unsupported, pattern

from ..kernels.windows import plane_starts


def _positions(op: Any, x: Any) -> Any:
    return op.MaxPool(x, _outputs=2)[1]


@pattern(
    lambda op, x, indices: op.Sub(indices, op.Slice(_positions(op, x))),
    lambda op, x, indices, starts, ends, axes: op.Sub(indices, op.Slice(_positions(op, x), starts, ends, axes)),
    limits="the exporter's second MaxPool becomes an offset, which an unpool to the same size cancels",
)
def max_pool_indices(
    op: Op,
    x: Tensor,
    indices: Tensor,
    starts: list[int],
    ends: list[int],
    axes: list[int],
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
) -> Tensor:
    ones = {*kernel_shape, *(strides or ()), *(dilations or ()), *ends}
    if ones != {1} or any(starts) or axes != list(range(2, x.rank)):
        raise Unsupported("it is not the first position of each plane")
    return indices - plane_starts(op, x.size(0), x.size(1), x.sizes[2:])
