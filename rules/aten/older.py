"""Names whose meaning changed. The engine tells them apart by the PyTorch release that wrote the file."""

from rewriter import SAME_TYPE, Op, Tensor, aten

from .arithmetic import div
from .references.arithmetic import divide


@aten(
    "div_before_1_6",
    promote=SAME_TYPE,
    reference=lambda x, y: divide(x, y, "trunc" if x.dtype.kind in "iu" else None),
    limits="`div` in a file from PyTorch 1.5 or older, where integers truncate",
)
def old_div(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return op.tensor(div(op, x, other, None if x.is_float else "trunc"))


@aten(
    "floor_divide_before_1_13",
    promote=SAME_TYPE,
    reference=lambda x, y: divide(x, y, "trunc"),
    limits="`floor_divide` in a file from PyTorch 1.12 or older, where it truncates",
)
def old_floor_divide(op: Op, x: Tensor, other: Tensor) -> Tensor:
    return op.tensor(div(op, x, other, "trunc"))
