"""Forms of Shape and Reshape that opsets below 15 lack."""

from rewriter import Op, Size, Tensor, Unsupported, node


@node("Shape")
def part_of_shape(op: Op, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    if start == 0 and end is None:
        raise Unsupported("only a part of a shape has another form")
    return op.Shape(x)[start:end]


@node("Reshape")
def reshape_allowing_zero(op: Op, x: Tensor, shape: list[Size], *, allowzero: bool = False) -> Tensor:
    if not allowzero:
        raise Unsupported("only `allowzero` has another form")
    return x.reshape(shape)
