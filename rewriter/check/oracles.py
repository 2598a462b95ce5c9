"""What a rewritten node should have given: by ONNX Runtime, PyTorch, the rule's reference or ONNX's evaluator."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ..authoring.binding import bind, each, update
from ..authoring.builder import Op
from ..authoring.complex import Complex
from ..authoring.dialects import is_from_pytorch
from ..authoring.registry import BUILT_IN, failure_in
from ..authoring.tensor import Tensor
from ..errors import Unsupported
from ..graph.nodes import Array, constant_value
from ..passes.records import Rewrite
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.precision import SATURATING
from .original import Fetch, Original
from .tolerance import Transform, is_inexact, unhalved

ONNX_RUNTIME = "ONNX Runtime"
EVALUATOR = "ONNX's evaluator"
Oracle = Callable[[Transform], list[Any]]  # the node's results, with each float argument transformed first


class BrokenReference(Exception):
    """A reference fails in a way that no other inputs would mend."""


def oracles(
    rewrite: Rewrite, fetch: Fetch, original: Original, op: Op, use_torch: bool
) -> Iterator[tuple[str, Oracle]]:
    """In order of authority. One that does not know the node raises CannotLoad."""
    node = rewrite.node
    outputs = [value for value in node.outputs if value.name]

    def placed(results: list[Any]) -> list[Any]:
        found = dict(zip(outputs, results))
        return [found.get(value) for value in node.outputs]

    def changed(transform: Transform) -> Fetch:
        return lambda value: _floats(fetch(value), transform)

    # For an old spelling, the runtime may load what it then fails on or reads the modern way.
    misleads = rewrite.misleads_runtime or (rewrite.rule.until and rewrite.rule.reference)
    if not is_from_pytorch(rewrite.call) and not misleads:
        nodes, saturate = rewrite.members or [node], any(it.op_type in SATURATING for it in rewrite.nodes)
        yield ONNX_RUNTIME, lambda transform: placed(original.as_meant(nodes, changed(transform), outputs, saturate))
    if use_torch and "::" in rewrite.call.operator:
        from .pytorch import call_operator

        yield "PyTorch", lambda transform: _per_output(rewrite, call_operator(rewrite.call, changed(transform)))
    if rewrite.rule.reference is not None:
        yield "the NumPy reference", lambda transform: _reference(rewrite, fetch, op, transform)
    elif not node.domain and not rewrite.members and not is_from_pytorch(rewrite.call):
        why = CannotLoad("it has no kernel")
        yield (
            EVALUATOR,
            lambda transform: placed(original.in_evaluator(node, changed(transform), outputs, why)),
        )


def _floats(tree: Any, transform: Transform) -> Any:
    return each(tree, lambda array: transform(array) if is_inexact(array) else array, np.ndarray)


def reference_arguments(rewrite: Rewrite, fetch: Fetch, op: Op) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The rule's own parameters, with an array for each tensor."""

    def symbolic(array: Array) -> Tensor | Complex:
        if array.dtype.kind == "c":
            return Complex(Tensor(op, constant_value(array.real)), Tensor(op, constant_value(array.imag)))
        return Tensor(op, constant_value(array))

    def concrete(x: Tensor | Complex) -> Any:
        return complex_array(concrete(x.re), concrete(x.im)) if isinstance(x, Complex) else x.constant

    def promoted(x: Tensor | Complex) -> Any:
        dtype = rewrite.promoted
        if dtype is not None and isinstance(x, Complex):
            dtype = np.result_type(unhalved(np.empty(0, dtype)), np.complex64)
        with np.errstate(all="ignore"):
            return concrete(x) if dtype is None else concrete(x).astype(dtype, copy=False)

    def given(argument: Any) -> Any:
        return each(argument, lambda value: each(fetch(value), symbolic, np.ndarray), ir.Value)

    named = {name: given(value) for name, value in rewrite.call.attributes.items()}
    try:
        bound = update(rewrite.rule, bind(op, rewrite.rule, given(rewrite.call.arguments), named), promoted)
    except Unsupported as error:
        raise Rejected(str(error)) from None
    return each(bound.args, concrete), {name: each(value, concrete) for name, value in bound.kwargs.items()}


def complex_array(re: Array, im: Array) -> Array:
    """`re + 1j * im` would turn an infinite part into NaN."""
    array = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(unhalved(re), np.complex64))
    array.real, array.imag = re, im
    return array


def _reference(rewrite: Rewrite, fetch: Fetch, op: Op, transform: Transform) -> list[Any]:
    reference: Any = rewrite.rule.reference
    args, kwargs = reference_arguments(rewrite, fetch, op)
    # A read-only view keeps a careless reference from changing what the replacement is fed.
    args = each(_floats(args, transform), _read_only, np.ndarray)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return _per_output(
                rewrite, reference(*args, **{name: _floats(it, transform) for name, it in kwargs.items()})
            )
    except Exception as error:  # the reference's own code, which may be the user's
        filename = getattr(getattr(reference, "__code__", None), "co_filename", "")
        is_bug = isinstance(error, AttributeError | ImportError | NameError) or not _takes(reference, args, kwargs)
        raise (BrokenReference if is_bug and not rewrite.rule.module.startswith(BUILT_IN) else Rejected)(
            f"the reference of the rule {rewrite.rule.name} raised {failure_in(error, filename)}"
        ) from None


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _takes(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    if isinstance(function, np.ufunc):
        return len(args) == function.nin and not kwargs
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # a builtin that has no signature
        pass
    return True


def _per_output(rewrite: Rewrite, returned: Any) -> list[Any]:
    first = rewrite.results[0]
    is_sequence = isinstance(first, list) or (isinstance(first, Tensor) and first._value.other_type is not None)
    spread = isinstance(returned, list) and not is_sequence
    spread = spread and all(isinstance(item, np.ndarray | np.generic) for item in returned) and bool(returned)
    return list(returned) if isinstance(returned, tuple) or spread else [returned]
