"""The opsets and IR versions that we write, and what an operator looks like at each."""

import functools
from collections.abc import Iterable

import onnx

from ..errors import InputError

RULE_OPSET = 20  # the one whose spelling rules use
OLDEST_OPSET, NEWEST_OPSET = 7, 28  # what ONNX Runtime runs in full
OLDEST_WITH_INTEGER_MATH = 13  # below it, many operators take only floats
OLDEST_IR_VERSION = 4  # below it, weights had to be listed as inputs
NEWEST_IR_VERSION = 14  # that ONNX Runtime loads
PIECE_IR_VERSION = 13  # of the small models that the check makes


@functools.cache
def schema_at(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    return None if schema.deprecated else schema


@functools.cache
def rule_schema(op_type: str) -> onnx.defs.OpSchema | None:
    """The schema that rules write to: that of RULE_OPSET, or the first of a newer operator."""
    return next(filter(None, (schema_at(op_type, n) for n in range(RULE_OPSET, NEWEST_OPSET + 1))), None)


def inferring_schema(schema: onnx.defs.OpSchema) -> onnx.defs.OpSchema:
    """ONNX infers nothing for these two below opset 16, though their meaning is the same."""
    return onnx.defs.get_schema(schema.name, 16) if schema.name in ("GreaterOrEqual", "LessOrEqual") else schema


def has_batched_scan(opset: int) -> bool:
    """Whether Scan has a batch axis and an input of lengths."""
    return opset < 9


def has_negative_indices(opset: int) -> bool:
    return opset >= 11


def starting_opset(own: int, wanted: int | None, keep: bool, may_lower: bool) -> int:
    """The opset of the first attempt at a model whose own is `own`."""
    if wanted is not None:
        if wanted < own and not may_lower:
            raise InputError(f"--opset {wanted} is below the model's own opset, {own}; an opset is never lowered")
        if wanted != own and not OLDEST_OPSET <= wanted <= NEWEST_OPSET:
            raise InputError(f"--opset takes {OLDEST_OPSET} to {NEWEST_OPSET}, the opsets that ONNX Runtime runs")
    if own < OLDEST_OPSET and (keep or wanted == own):
        raise InputError(f"ONNX Runtime does not run opset {own}, so it cannot be kept; pass --opset 7 or above")
    return max(wanted or own, OLDEST_OPSET)


def oldest_ir_version(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    return max(OLDEST_IR_VERSION, onnx.helper.find_min_ir_version_for(list(imports), ignore_unknown=True))


def saved_ir_version(own: int, imports: Iterable[onnx.OperatorSetIdProto], opset_changed: bool) -> int:
    """The model's own, unless its new opset needs a newer one or ONNX Runtime an older one."""
    least = oldest_ir_version(imports)
    return min(max(own, least if opset_changed else OLDEST_IR_VERSION), max(least, NEWEST_IR_VERSION))
