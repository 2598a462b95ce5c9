"""The opsets and IR versions that we write, and what an operator looks like at each."""

import functools
from collections.abc import Callable, Iterable

import onnx
import onnxruntime

from ..errors import InputError


def _loads(opset: int, ir_version: int) -> bool:
    text = f'<ir_version: {ir_version}, opset_import: ["": {opset}]> g (float x) => (float y) {{ y = Identity(x) }}'
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        model = onnx.parser.parse_model(text).SerializeToString()
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception:  # the binding's own types share no base
        return False
    return True


def _newest(oldest: int, tested: int, loads: Callable[[int], bool]) -> int:
    """The installed ONNX Runtime is asked, because it states its limits nowhere."""
    return next(filter(loads, range(tested, oldest, -1)), oldest)


RULE_OPSET = 20  # the one whose spelling rules use, with all that later ones added
NEWEST_SCHEMAS = onnx.defs.onnx_opset_version()
WELL_TRODDEN_OPSETS = (17, 13, 11)  # what exporters wrote for years, and so what runtimes read best
OLDEST_IR_VERSION = 4  # below it, weights had to be listed as inputs
NEWEST_IR_VERSION = _newest(10, min(14, onnx.IR_VERSION), lambda it: _loads(RULE_OPSET, it))  # that ONNX Runtime loads
PIECE_IR_VERSION = min(13, NEWEST_IR_VERSION)  # of the small models that the check makes
OLDEST_OPSET = 7  # from here to the next, ONNX Runtime runs all
NEWEST_OPSET = _newest(RULE_OPSET, min(28, NEWEST_SCHEMAS), lambda it: _loads(it, PIECE_IR_VERSION))


@functools.cache
def schema_at(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    return None if schema.deprecated else schema


@functools.cache
def rule_schema(op_type: str) -> onnx.defs.OpSchema | None:
    """The schema that rules write to: the newest, which takes all that RULE_OPSET does."""
    return schema_at(op_type, NEWEST_SCHEMAS)


@functools.cache
def type_variables(schema: onnx.defs.OpSchema, count: int, outputs: bool = False) -> list[str]:
    formals = schema.outputs if outputs else schema.inputs
    return [formals[min(i, len(formals) - 1)].type_str for i in range(count)] if formals else []


def name_at(op_type: str, opset: int) -> str:
    """Two operators grew out of others."""
    since, former = {"Resize": (10, "Upsample"), "ScatterElements": (11, "Scatter")}.get(op_type, (0, op_type))
    return op_type if opset >= since else former


def inferring_schema(schema: onnx.defs.OpSchema) -> onnx.defs.OpSchema:
    """ONNX infers nothing for these two below opset 16, though their meaning is the same."""
    return onnx.defs.get_schema(schema.name, 16) if schema.name in ("GreaterOrEqual", "LessOrEqual") else schema


def has_batched_scan(opset: int) -> bool:
    """Whether Scan has a batch axis and an input of lengths."""
    return opset < 9


def has_negative_indices(opset: int) -> bool:
    return opset >= 11


def starting_opset(own: int, wanted: int | None, keep: bool) -> int:
    """The opset of the first attempt at a model whose own is `own`."""
    if own < OLDEST_OPSET and (keep or wanted == own):
        raise InputError(f"ONNX Runtime does not run opset {own}, so it cannot be kept; pass --opset 7 or above")
    if wanted is not None and not OLDEST_OPSET <= wanted <= NEWEST_SCHEMAS:
        raise InputError(f"--opset takes {OLDEST_OPSET} to {NEWEST_SCHEMAS}")
    return wanted or (own if keep else min(max(own, OLDEST_OPSET), NEWEST_OPSET))


def oldest_ir_version(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    return max(OLDEST_IR_VERSION, onnx.helper.find_min_ir_version_for(list(imports), ignore_unknown=True))


def saved_ir_version(own: int, imports: Iterable[onnx.OperatorSetIdProto], opset_changed: bool, oldest: bool) -> int:
    """The model's own, unless its new opset needs a newer one, or ONNX Runtime or the user an older one."""
    least = oldest_ir_version(imports)
    if oldest:
        return least
    return min(max(own, least if opset_changed else OLDEST_IR_VERSION), max(least, NEWEST_IR_VERSION))
