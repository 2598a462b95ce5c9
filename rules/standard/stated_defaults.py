"""A default written out, for a runtime whose own default for that attribute is another."""

from functools import partial
from typing import Any

from rewriter import Op, Tensor, Unsupported, node


def _stating(op_type: str, name: str, default: int, op: Op, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    if name in attributes:
        raise Unsupported
    return op.several(1, op_type, *inputs, **attributes, **{name: default})[0]


for _op_type, _name, _default in (("Trilu", "upper", 1), ("RoiAlign", "sampling_ratio", 0)):
    node(_op_type, name=f"{_op_type}.{_name}", plainer=True)(partial(_stating, _op_type, _name, _default))
