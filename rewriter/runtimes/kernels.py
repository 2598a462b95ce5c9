"""Which element types an operator takes, by ONNX's schema and by ONNX Runtime's CPU kernels."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state

from ..graph.nodes import DType, Value, onnx_type
from ..opsets.versions import NEWEST_OPSET, schema_at, type_variables

# What ONNX Runtime has beyond the standard, as `Target.keeps` names it.
OWN_OPERATORS = ("com.microsoft", "com.microsoft.nchwc", "::LayerNormalization", "::SimplifiedLayerNormalization")
_OPEN = 2**31 - 1  # a kernel with no last version serves only its first

# In order of preference. Each holds every value.
_STAND_INS = {
    "bool": ("int32", "uint8", "int64", "float32"),
    "uint8": ("int32", "int64", "float32"),
    "int8": ("int32", "int64", "float32"),
    "uint16": ("int32", "int64", "float32"),
    "int16": ("int32", "int64", "float32"),
    "uint32": ("int64", "float64"),
    "int32": ("int64", "float64"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float32": ("float64",),
}
# For these, the type is part of the meaning or of the definition.
_TYPE_MATTERS = """BitCast BitShift Cast CastLike CenterCropPad DequantizeLinear Pack QLinearConv QLinearMatMul
    QuantizeLinear Unpack"""
# These move or wrap uint64 just as they do int64.
_SIGN_IS_IRRELEVANT = """Add Concat CumSum DepthToSpace Einsum Equal Expand EyeLike Flatten Gather GatherElements
    GatherND MatMul Mul Neg NonZero OneHot Pad Reshape ReverseSequence Slice SpaceToDepth Split Sub Tile Transpose Trilu
    Where"""
_NO_ARITHMETIC = frozenset({"Cast", "ConstantOfShape", "Identity", "Shape"})


@functools.cache
def _all_kernels() -> dict[tuple[str, str], list[Any]]:
    kernels = defaultdict(list)
    for kernel in onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[kernel.domain, kernel.op_name].append(kernel)
    return kernels


@functools.cache
def kernels_for(domain: str, op_type: str, version: int) -> list[dict[str, list[str]]]:
    """The type constraints of each kernel for this version of an operator."""
    ranged = ((kernel, *kernel.version_range) for kernel in _all_kernels().get((domain, op_type), ()))
    return [
        kernel.type_constraints for kernel, first, last in ranged if first == version or first < version <= last < _OPEN
    ]


def is_plugin(node: ir.Node, model: ir.Model) -> bool:
    """Whether neither ONNX, nor ONNX Runtime, nor the model itself says what the node computes."""
    is_known = onnx.defs.has(node.op_type, node.domain) or (node.domain, node.op_type) in _all_kernels()
    return not is_known and node.op_identifier() not in model.functions


def is_runtimes_own(domain: str, op_type: str) -> bool:
    """Whether ONNX Runtime has a kernel for this operator of a vendor's domain."""
    return bool(domain) and (domain, op_type) in _all_kernels() and not onnx.defs.has(op_type, domain)


@functools.cache
def allowed_types(schema: onnx.defs.OpSchema, variable: str) -> Sequence[str]:
    constraints = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    return constraints.get(variable, [variable])


def type_string(dtype: DType) -> str:
    return f"tensor({onnx_type(dtype).name.lower()})"


@functools.cache
def _takes(schema: onnx.defs.OpSchema, variable: str, dtype: DType, reduces: bool) -> bool:
    if type_string(dtype) not in allowed_types(schema, variable):
        return False
    if reduces and variable == "T" and dtype.name in ("float16", "bfloat16", "bool"):
        return False  # a scatter that loads, and then fails when run
    kernels = kernels_for(schema.domain, schema.name, schema.since_version)
    if schema.since_version > NEWEST_OPSET:
        return True
    if not kernels:
        # The runtime expands the operator's definition, whose parts mostly lack float64.
        return dtype.name not in ("float64", "bfloat16") or schema.name in ("CastLike", "GreaterOrEqual", "LessOrEqual")
    wanted = {type_string(dtype)}
    if dtype.name == "float16":
        wanted.add("tensor(float)")  # the runtime casts around the kernel by itself
    return any(variable not in kernel or not wanted.isdisjoint(kernel[variable]) for kernel in kernels)


def disallowed(schema: onnx.defs.OpSchema, inputs: Sequence[Value | None]) -> dict[str, DType]:
    """The type variables whose input has a type that the schema itself rules out."""
    typed = zip(type_variables(schema, len(inputs)), (None if it is None else it.dtype for it in inputs))
    return {name: it for name, it in typed if it is not None and type_string(it) not in allowed_types(schema, name)}


def _is_avoided(schema: onnx.defs.OpSchema, variable: str, value: Value, avoided: Collection[str]) -> bool:
    """Shapes and indices keep the type that ONNX demands, and may be put together in it."""
    if not avoided or value.dtype is None or value.dtype.name not in avoided or schema.name in _NO_ARITHMETIC:
        return False
    joins_sizes = schema.name in ("Concat", "Unsqueeze") and value.dtype == np.int64 and len(value.shape or ()) < 2
    return not joins_sizes and variable != type_string(value.dtype) and len(allowed_types(schema, variable)) > 1


def _options(schema: onnx.defs.OpSchema, dtype: DType, is_small: bool, avoided: Collection[str]) -> list[str]:
    if schema.name in _TYPE_MATTERS.split():
        return []
    if dtype.kind == "b" and schema.name in ("Attention", "ReduceMax", "ReduceMin"):
        return []  # as numbers, a mask would be added, and the maximum of no truth values would be true
    names = list(_STAND_INS.get(dtype.name, ()))
    if dtype == np.uint64 and schema.name in _SIGN_IS_IRRELEVANT.split():
        names.append("int64")
    if dtype.name in avoided and dtype.name in ("int64", "uint64", "uint32"):
        names.append("int32")
    if dtype.name in avoided and dtype == np.float64:
        names.append("float32")
    if is_small and dtype.kind in "iu":
        names += ["float64", "float32"]
    return [name for name in names if name not in avoided]


def stand_ins(
    schema: onnx.defs.OpSchema,
    inputs: Sequence[Value | None],
    attributes: dict[str, Any],
    avoided: Collection[str] = (),
    is_small: Callable[[Value], bool] = lambda _: False,
) -> dict[str, tuple[DType, DType | None]]:
    """For each type variable that cannot run as given: its type, and the one to compute in, if there is one.

    The types in `avoided` count as missing. Wide integers pass through a float only if each of them `is_small`.
    """
    reduces = schema.name.startswith("Scatter") and attributes.get("reduction", "none") != "none"
    typed = [(variable, it) for variable, it in zip(type_variables(schema, len(inputs)), inputs) if it]
    found = {}
    for variable, value in typed:
        if value.dtype is None or variable in found:
            continue
        if not _takes(schema, variable, value.dtype, reduces) or _is_avoided(schema, variable, value, avoided):
            small = all(is_small(it) for name, it in typed if name == variable)
            options = map(np.dtype, _options(schema, value.dtype, small, avoided))
            found[variable] = value.dtype, next((o for o in options if _takes(schema, variable, o, reduces)), None)
    return found


def wider_types(dtype: DType) -> list[DType]:
    return [np.dtype(name) for name in _STAND_INS.get(dtype.name, ())]


def other_types(
    schema: onnx.defs.OpSchema,
    inputs: Sequence[Value | None],
    attributes: dict[str, Any],
    is_small: Callable[[Value], bool],
) -> Iterator[tuple[str, DType, DType]]:
    """Each type variable with its type, and another one that the node could compute in. float32 is the best served."""
    reduces = schema.name.startswith("Scatter") and attributes.get("reduction", "none") != "none"
    typed = [(name, it) for name, it in zip(type_variables(schema, len(inputs)), inputs) if it and it.dtype is not None]
    for variable, own in {name: np.dtype(value.dtype) for name, value in typed if value.dtype != np.float32}.items():
        small = all(is_small(value) for name, value in typed if name == variable)
        names = [*["int32"] * (small and own == np.int64), *_options(schema, own, small, ())]
        if own.kind in "iu" and not small:  # many runtimes give a float64 only the digits of a float32
            names = [name for name in names if name != "float64"]
        for dtype in map(np.dtype, sorted(names, key=lambda name: name == "float64")):
            if _takes(schema, variable, dtype, reduces):
                yield variable, own, dtype


@functools.cache
def is_runnable(schema: onnx.defs.OpSchema, opset: int) -> bool:
    """The runtime lacks some newest versions, and expands a definition only while all its parts are current."""
    api: Any = schema  # the stubs lack the function accessors
    if kernels_for(schema.domain, schema.name, schema.since_version) or schema.name == "Constant":
        return True
    written = max((it for it in api.function_opset_versions if it <= opset), default=None)
    if written is None:
        return bool(api.has_context_dependent_function)
    body = onnx.FunctionProto.FromString(api.get_function_with_opset_version(written))
    parts = [(schema_at(node.op_type, written), schema_at(node.op_type, opset)) for node in body.node]
    return all(old and new and old.since_version == new.since_version and is_runnable(new, opset) for old, new in parts)


def newest_runnable(op_type: str, opset: int) -> int | None:
    """The newest opset, up to this one, at which the runtime has the operator."""
    return next((n for n in range(opset, 0, -1) if (schema := schema_at(op_type, n)) and is_runnable(schema, n)), None)
