"""Tests a rule in one call."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import DTypeLike

from .api import run
from .authoring.binding import each
from .authoring.dialects import ATEN_DOMAIN, COMPLEX_FROM_REAL, REAL_FROM_COMPLEX, TORCH_TYPES
from .authoring.registry import Registry
from .check.tolerance import is_inexact
from .errors import RewriterError
from .graph.nodes import onnx_type
from .opsets.versions import oldest_ir_version
from .options import Options
from .record import Report

__all__ = ["check_rule", "one_node_model"]


def check_rule(
    operator: str,
    *arguments: Any,
    attributes: Mapping[str, Any] | None = None,
    expected: Callable[..., Any] | Literal["torch"] | None = None,
    outputs: int = 1,
    opsets: Sequence[int] = (11, 13, 20),
    dtypes: Sequence[DTypeLike | None] = (None,),
    dynamic: Sequence[bool] = (False, True),
    **keywords: Any,
) -> list[Report]:
    """Rewrites one node for each opset, float type and kind of size, and checks it against the rule's reference.

    Arrays become inputs of the model, and everything else a constant. `expected` is a second opinion: a function of
    the arguments and attributes, or "torch" for the PyTorch operator of that name. Other keywords go to `rewrite`.
    Hard sizes and values are tried at the first opset.
    Raises what `rewrite` raises, and AssertionError if the node could not be checked.
    """
    attributes, reports = dict(attributes or {}), []
    is_bare = "::" not in operator and not operator[0].isupper()
    if is_bare and operator not in Registry(Options(**keywords).rules).rules:
        operator = f"aten::{operator}"
    for dtype in dtypes:
        given = each(arguments, lambda it, dtype=dtype: _as_float(it, dtype), np.ndarray)  # type: ignore[misc]
        results = _expected(operator, given, attributes, expected)
        kinds = [it.dtype for it in results] if results else [None] * outputs
        answers = [_as_pairs(it) for it in results] or None
        for opset, symbolic in itertools.product(opsets, dynamic):
            model, feeds = one_node_model(
                operator, *given, attributes=attributes, outputs=kinds, opset=opset, dynamic=symbolic
            )
            case = f"{operator} at opset {opset} with {'dynamic' if symbolic else 'static'} sizes"
            case += f" in {np.dtype(dtype)}" if dtype else ""
            try:
                options = Options(inputs=feeds, expected=answers, hard_inputs=opset == opsets[0], **keywords)
                result = run(model, None, options)
            except RewriterError as error:
                error.add_note(case)
                raise
            _require_checked(case, result.report)
            if expected == "torch":
                _require_types(case, result.model, answers or ())
            reports.append(result.report)
    return reports


def _require_checked(case: str, report: Report) -> None:
    if not report.rewrites:
        raise AssertionError(f"{case} was not rewritten: {report.unchecked}")
    if report.unchecked or not all(it.check for it in report.rewrites):
        raise AssertionError(f"{case} was not checked: {report.unchecked}")


def _require_types(case: str, model: onnx.ModelProto, answers: Sequence[Any]) -> None:
    for info, answer in zip(model.graph.output, answers):
        found = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        if found != answer.dtype:
            raise AssertionError(f"{case} gives {found}, where PyTorch gives {answer.dtype}")


def one_node_model(
    operator: str,
    *arguments: Any,
    attributes: Mapping[str, Any] | None = None,
    outputs: Sequence[Any] = (None,),
    opset: int = 17,
    dynamic: bool = False,
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A model of one node, written as PyTorch's exporter would, and its inputs. An output is a dtype or None."""
    graph, feeds = onnx.GraphProto(name="one_node"), dict[str, Any]()
    numbers = itertools.count()

    def add(name: str, inputs: Sequence[str], count: int = 1, /, **named: Any) -> list[str]:
        domain, _, op_type = name.rpartition("::")
        if domain == "aten":
            domain, op_type, named = ATEN_DOMAIN, "ATen", {"operator": op_type, **named}
        results = [f"v{next(numbers)}" for _ in range(count)]
        named = {
            key: onnx.numpy_helper.from_array(it) if isinstance(it, np.ndarray) else it for key, it in named.items()
        }
        graph.node.append(onnx.helper.make_node(op_type, inputs, results, domain=domain, **named))
        return results

    def value(argument: Any) -> str:
        if argument is None:
            return ""
        if isinstance(argument, np.ndarray):
            name = f"x{len(feeds)}"
            array = feeds[name] = _as_pairs(argument)
            dims = [f"{name}_{axis}" if dynamic else size for axis, size in enumerate(argument.shape)]
            is_complex = argument.dtype.kind == "c"
            if is_complex:
                dims.append(2)
            graph.input.append(onnx.helper.make_tensor_value_info(name, onnx_type(array.dtype), dims))
            return add(f"aten::{COMPLEX_FROM_REAL}", [name])[0] if is_complex else name
        if isinstance(argument, list | tuple) and any(it is None or isinstance(it, np.ndarray) for it in argument):
            return add("SequenceConstruct", [value(it) for it in argument])[0]
        if not isinstance(argument, str):
            argument = np.array(argument, None if np.size(argument) else np.int64)
        return add("Constant", [], value=argument)[0]

    inputs = [value(it) for it in each(arguments, _type_number, np.dtype | type)]
    for name, dtype in zip(add(operator, inputs, len(outputs), **(attributes or {})), outputs):
        is_complex = dtype is not None and np.dtype(dtype).kind == "c"
        graph.output.add(name=add(f"aten::{REAL_FROM_COMPLEX}", [name])[0] if is_complex else name)
    domains = {node.domain: 1 for node in graph.node} | {"": opset}
    imports = [onnx.helper.make_opsetid(*item) for item in domains.items()]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=oldest_ir_version(imports)), feeds


def _type_number(dtype: Any) -> int:
    return TORCH_TYPES.index(np.dtype(dtype).name)


def _as_float(array: Any, dtype: DTypeLike | None) -> Any:
    if dtype is None or not is_inexact(array):
        return array
    with np.errstate(over="ignore"):  # too large for the type is infinite
        return array.astype(np.result_type(dtype, np.complex64) if array.dtype.kind == "c" else dtype)


def _as_pairs(array: Any) -> Any:
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _expected(operator: str, arguments: Sequence[Any], attributes: dict[str, Any], expected: Any) -> list[Any]:
    if expected is None:
        return []
    if expected == "torch":
        from .check.pytorch import call_by_name

        results = call_by_name(operator, each(arguments, _type_number, np.dtype | type), attributes)
    else:
        results = expected(*arguments, **attributes)
    several = isinstance(results, tuple) or (
        isinstance(results, list) and all(isinstance(it, np.ndarray) for it in results)
    )
    return [np.asarray(it) for it in (results if several else [results])]
