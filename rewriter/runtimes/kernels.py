"""Which element types an operator takes, by ONNX's schema and by ONNX Runtime's CPU kernels."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state

from ..graph.nodes import DType, Value, onnx_type

_OPEN = 2**31 - 1  # a kernel with no last version serves only its first

# In order of preference. Only the last of float64, int64 and uint64 can lose anything.
_STAND_INS = {
    "bool": ("int32", "uint8", "int64", "float32"),
    "uint8": ("int32", "int64", "float32"),
    "int8": ("int32", "int64", "float32"),
    "uint16": ("int32", "int64", "float32"),
    "int16": ("int32", "int64", "float32"),
    "uint32": ("int64", "float64"),
    "int32": ("int64", "float64", "float32"),
    "int64": ("float64", "float32"),
    "uint64": ("int64", "float64"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float32": ("float64",),
    "float64": ("float32",),
}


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


@functools.cache
def type_variables(schema: onnx.defs.OpSchema, count: int, outputs: bool = False) -> list[str]:
    formals = schema.outputs if outputs else schema.inputs
    return [formals[min(i, len(formals) - 1)].type_str for i in range(count)] if formals else []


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
    if not kernels:
        # The runtime expands the operator's definition, whose parts mostly lack float64.
        return dtype.name not in ("float64", "bfloat16") or schema.name in ("CastLike", "GreaterOrEqual", "LessOrEqual")
    wanted = {type_string(dtype)}
    if dtype.name == "float16":
        wanted.add("tensor(float)")  # the runtime casts around the kernel by itself
    return any(variable not in kernel or not wanted.isdisjoint(kernel[variable]) for kernel in kernels)


def stand_ins(
    schema: onnx.defs.OpSchema, inputs: Sequence[Value | None], attributes: dict[str, Any]
) -> dict[str, tuple[DType, DType | None]]:
    """For each type variable that cannot run as given: its type, and the one to compute in, if there is one."""
    reduces = schema.name.startswith("Scatter") and attributes.get("reduction", "none") != "none"
    found = {}
    for variable, value in zip(type_variables(schema, len(inputs)), inputs):
        if value and value.dtype is not None and not _takes(schema, variable, value.dtype, reduces):
            options = (np.dtype(name) for name in _STAND_INS.get(value.dtype.name, ()))
            is_code = schema.name == "DequantizeLinear" and value.dtype.kind in "iu"  # int32 takes no zero point
            found[variable] = (
                value.dtype,
                None if is_code else next((o for o in options if _takes(schema, variable, o, reduces)), None),
            )
    return found


@functools.cache
def is_runnable(schema: onnx.defs.OpSchema) -> bool:
    """The runtime lags behind some operators' newest versions."""
    api: Any = schema  # the stubs lack the function accessors
    has_kernel = bool(kernels_for(schema.domain, schema.name, schema.since_version))
    return has_kernel or api.has_function or api.has_context_dependent_function
