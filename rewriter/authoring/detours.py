"""Finds another element type for a node that cannot run in its own. The emitter then puts casts around it."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.matching import made_by
from ..graph.nodes import DType, Value, constant_value, onnx_type
from ..graph.target import WHOLE_IN, Target
from ..opsets.versions import type_variables
from ..reasons import Avoided, Illegal
from ..runtimes import kernels

_READ_UP_TO = 2**16  # elements of a constant

Inputs = Sequence[Value | None]
Refusal = Callable[[str, Inputs, dict[str, Any], int], Illegal | None]
Casts = dict[str, tuple[DType, DType | None]]  # for a type variable: its type, and the one to compute in, if any


class Detours:
    """`from_sizes` holds the values that follow from sizes and constants alone."""

    def __init__(self, target: Target, refusal: Refusal, from_sizes: Container[Value]) -> None:
        self._target, self._refusal, self._from_sizes = target, refusal, from_sizes

    def needed(self, schema: onnx.defs.OpSchema, inputs: Inputs, attributes: dict[str, Any]) -> Casts:
        """For the types that there is no kernel for, or that the target is without."""
        found = kernels.stand_ins(schema, inputs, attributes, self._target.without_types, self._is_small)
        if "Tind" in found and (index := inputs[1]) and not made_by(index, "Cast"):
            why = self._refusal("Cast", [index], {"to": int(ir.DataType.INT32)}, 1)
            if isinstance(why, Avoided):  # a runtime may pick by an int64 that it cannot cast
                del found["Tind"]
        return found

    def may_help(self, op_type: str, inputs: Inputs, attributes: dict[str, Any], count: int) -> bool:
        """Under a written limit only short integers get one, since a limit cannot say what a wider type would lose."""
        refusal = self._refusal(op_type, inputs, attributes, count)
        if refusal is None:
            return False
        is_short = any(it and it.dtype is not None and it.dtype.kind in "iu" and it.dtype.itemsize < 4 for it in inputs)
        return isinstance(refusal, Avoided) or is_short

    def around_a_refusal(
        self, schema: onnx.defs.OpSchema, inputs: Inputs, attributes: dict[str, Any], count: int
    ) -> Casts:
        """A type for one of the inputs in which the runtime has not failed on this node yet."""
        variables = type_variables(schema, len(inputs))
        for variable, own, dtype in kernels.other_types(schema, inputs, attributes, self._is_small):
            affected = {i: it for i, it in enumerate(inputs) if it and variables[i] == variable}
            if not all(self.can_cast(it, dtype) for it in affected.values()):
                continue
            cast = [_as_if_cast(affected[i], dtype) if i in affected else it for i, it in enumerate(inputs)]
            if not self._refusal(schema.name, cast, attributes, count):
                return {variable: (own, dtype)}
        return {}

    def between(self, value: Value, to: ir.DataType) -> DType | None:
        """A type that holds every value of this one, for a Cast that the runtime cannot do in one step."""
        if to == ir.DataType.BOOL:
            return None
        own = np.dtype(value.dtype)
        # A GPU without float16 leaves a Cast with float64 to the CPU, which can do it.
        doubles = [np.dtype(np.float64)] if own == np.float16 else []
        for dtype in (*kernels.wider_types(own), *doubles):
            is_reachable = onnx_type(dtype) != to and self.can_cast(value, dtype)
            if is_reachable and self.can_cast(Value(dtype, value.shape), to.numpy()):
                return dtype
        return None

    def can_cast(self, value: Value, dtype: DType) -> bool:
        if dtype.name in self._target.without_types:
            return False
        return value.is_constant or not self._refusal("Cast", [value], {"to": int(onnx_type(dtype))}, 1)

    def _is_small(self, value: Value) -> bool:
        """Whether float32 holds these integers: they are sizes, or constants no larger."""
        array = value.constant(_READ_UP_TO)
        if array is None:
            return value in self._from_sizes
        return bool((abs(array.astype(float)) <= WHOLE_IN["float32"]).all())


def _as_if_cast(value: Value, dtype: DType) -> Value:
    array = value.constant(_READ_UP_TO)
    with np.errstate(all="ignore"):
        return Value(dtype, value.shape) if array is None else constant_value(array.astype(dtype))
