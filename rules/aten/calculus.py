"""Finite differences and the trapezoidal rule."""

from rewriter import INT_TO_FLOAT, SAME_TYPE, Op, Tensor, Unsupported, aten

from .references import statistics as reference

# The positions along each axis, or a constant distance for each or for all of them.
Spacing = list[Tensor] | list[float] | float | None


def _steps(x: Tensor, dim: int) -> Tensor:
    later, earlier = x.slice(dim, 1), x.slice(dim, 0, -1)
    return later ^ earlier if x.dtype == bool else later - earlier


def _along(line: Tensor, x: Tensor, dim: int) -> Tensor:
    """A vector, placed to broadcast along one axis of `x`."""
    return line.unsqueeze(*range(1, x.rank - x.axis(dim)))


@aten("diff", promote=SAME_TYPE, per_part=True, reference=reference.diff)
def diff(
    op: Op, x: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    if n:
        x = op.concat([it for it in (prepend, x, append) if it is not None], dim)
    for _ in range(n):
        x = _steps(x, dim)
    return x


def _areas(y: Tensor, x: Tensor, dim: int) -> Tensor:
    """`x` holds the positions, or is their distance."""
    if x.rank > y.rank:
        raise Unsupported("its positions have more axes than its values")
    if x.rank:
        x = _along(_steps(x, 0), y, dim) if x.rank == 1 else _steps(x.unsqueeze(*range(y.rank - x.rank)), dim)
    return (y.slice(dim, 1) + y.slice(dim, 0, -1)) * x * 0.5


@aten("trapezoid", "trapz", promote=INT_TO_FLOAT, widen=True, reference=reference.trapezoid)
def trapezoid(op: Op, y: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    return _areas(y, x, dim).sum(y.axis(dim))


@aten("cumulative_trapezoid", promote=INT_TO_FLOAT, widen=True, reference=reference.cumulative_trapezoid)
def cumulative_trapezoid(op: Op, y: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    return op.CumSum(_areas(y, x, dim), y.axis(dim))


def _derivative(op: Op, x: Tensor, spacing: Tensor, dim: int, edge_order: int) -> Tensor:
    """Of the parabola through each three neighbours."""
    widths = _along(_steps(spacing, 0), x, dim) if spacing.rank else spacing
    back = x.axis(dim) - x.rank

    def cut(it: Tensor, start: int, end: int | None) -> Tensor:
        return it.slice(back, start, end)

    slopes = _steps(x, dim) / widths
    if spacing.rank:
        before, after = cut(widths, 0, -1), cut(widths, 1, None)
        inner = (cut(slopes, 0, -1) * after + cut(slopes, 1, None) * before) / (before + after)
    else:
        inner = (cut(x, 2, None) - cut(x, 0, -2)) / (2 * spacing)
    first, last = cut(slopes, 0, 1), cut(slopes, -1, None)
    if edge_order == 2:  # a parabola's slope over an interval is the mean of those at its ends
        first, last = 2 * first - cut(inner, 0, 1), 2 * last - cut(inner, -1, None)
    return op.concat([first, inner, last], dim)


@aten("gradient", promote=INT_TO_FLOAT, widen=True, reference=reference.gradient)
def gradient(op: Op, x: Tensor, spacing: Spacing, dim: list[int] | None, edge_order: int) -> list[Tensor]:
    dims = list(range(x.rank)) if dim is None else dim
    if not isinstance(spacing, list):
        spacing = [1.0 if spacing is None else spacing] * len(dims)
    if edge_order not in (1, 2) or len(spacing) != len(dims):
        raise Unsupported("it takes one spacing for each axis, and an edge_order of 1 or 2")
    return [_derivative(op, x, op.tensor(step, x.dtype), axis, edge_order) for step, axis in zip(spacing, dims)]


@aten("gradient", promote=INT_TO_FLOAT, widen=True, reference=lambda x, *rest: reference.gradient(x, None, *rest))
def unit_gradient(op: Op, x: Tensor, dim: list[int], edge_order: int = 1) -> list[Tensor]:
    return gradient(op, x, None, dim, edge_order)
