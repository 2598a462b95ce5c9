"""Det, for targets that refuse it and opsets that lack it."""

from rewriter import Op, Tensor, node

from ..kernels.elimination import determinant_factors


@node("Det", widen=True)
def det(op: Op, a: Tensor) -> Tensor:
    return determinant_factors(op, a).prod(-1)
