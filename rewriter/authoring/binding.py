"""Matches a call against a rule's signature, converts each argument to its annotated type, and runs the rule.

Arguments and results nest in lists and tuples; `each` and `leaves` walk them.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..graph.nodes import Value, is_stored_tensor
from ..reasons import Mismatch
from .complex import Complex
from .dialects import TORCH_TYPES
from .promotion import promoted_type
from .rule import Rule
from .tensor import Builder, DType, Producer, Tensor


@functools.cache
def _signature(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    signature = inspect.signature(function, eval_str=True)
    parameters = list(signature.parameters.values())[1:]
    hints = {it.name: _guess(it) if it.annotation is it.empty else it.annotation for it in parameters}
    return signature.replace(parameters=parameters), hints


def _guess(parameter: inspect.Parameter) -> Any:
    """Without an annotation, a parameter has the type of its default, or is a tensor."""
    if parameter.kind is parameter.VAR_KEYWORD:
        return object
    return Tensor | None if parameter.default in (parameter.empty, None) else type(parameter.default)


def _number(value: Any, kind: type, exact: bool) -> Any:
    """`exact` leaves the value to another member of a union unless it is of just this kind."""
    if is_stored_tensor(value) and value.size == 1:  # old exporters kept a number so
        value = value.numpy().item()
    if isinstance(value, Tensor):
        if value._value.count != 1 or (exact and value._value.shape != ()):
            raise Mismatch("must be one number")
        if (array := value.constant) is None:
            raise Mismatch("must be a constant")
        value = array.item()
    if not isinstance(value, int | float) or (exact and kind is not float and type(value) is not kind):
        raise Mismatch(f"must be of type {kind.__name__}")
    if kind is not float and not float(value).is_integer():
        raise Mismatch("must be a whole number")
    return kind(value)


def _items(op: Builder, value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, Tensor):
        return [value]
    if value.rank > 1 or any(isinstance(size, str) for size in value.shape):
        raise Mismatch("must be a list of static length")
    array = value.constant
    return op._elements(value) if array is None else array.ravel().tolist()


def _is_for_tensors(hint: Any) -> bool:
    """As `Tensor` and `Tensor | None` are. A `Size`, which is `int | Tensor`, is not."""
    members = typing.get_args(hint)
    return hint is Tensor or (Tensor in members and int not in members)


def _convert(op: Builder, value: Any, hint: Any, complex_too: bool, exact: bool = False) -> Any:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint in (object, Any):
        return value
    if origin in (types.UnionType, typing.Union):
        return _convert_union(op, value, members, complex_too)
    if value is None:
        raise Mismatch("must be given")
    if origin in (list, typing.get_origin(typing.Sequence)):
        if _is_for_tensors(members[0]):
            if not isinstance(value, list):
                raise Mismatch("must be a list of tensors with a static length")
        elif exact and isinstance(value, Tensor) and value._value.shape == ():
            raise Mismatch("must be a list")
        return [_convert(op, item, members[0], complex_too) for item in _items(op, value)]
    if isinstance(value, Complex):
        if hint is Complex or (hint is Tensor and complex_too):
            return value
        raise Mismatch("must not be complex")
    if hint is Tensor:
        if isinstance(value, str) or (isinstance(value, list) and any(isinstance(it, Tensor) for it in value)):
            raise Mismatch("must be a tensor")
        return value if isinstance(value, Tensor) else op.tensor(value, np.float64 if type(value) is float else None)
    if hint in (bool, int, float):
        return _number(value, hint, exact)
    if origin is np.dtype:
        number = _number(value, int, exact=True)
        if not 0 <= number < len(TORCH_TYPES) or TORCH_TYPES[number] is None:
            raise Mismatch(f"is a type that has no ONNX counterpart ({number})")
        return np.dtype(TORCH_TYPES[number])
    if isinstance(value, origin or hint):
        return value
    raise Mismatch(f"must be of type {getattr(hint, '__name__', hint)}")


def _convert_union(op: Builder, value: Any, members: tuple[Any, ...], complex_too: bool) -> Any:
    if value is None and type(None) in members:
        return None
    kinds = [member for member in members if member is not type(None)]
    if set(kinds) == {int, Tensor}:  # a Size
        if isinstance(value, Tensor) and value._value.count == 1 and value.constant is None:
            return op._elements(value)[0]
        return _convert(op, value, int, False)
    problem = Mismatch("must be given")
    rounds = [False] if len(kinds) == 1 else [True, False]  # a member that fits exactly goes before the others
    for exact in rounds:
        for kind in kinds:
            try:
                return _convert(op, value, kind, complex_too, exact)
            except Mismatch as mismatch:
                problem = mismatch
    raise problem


def bind(op: Builder, rule: Rule, arguments: list[Any], attributes: dict[str, Any]) -> inspect.BoundArguments:
    """Attributes bind by name, and inputs fill the remaining parameters in order."""
    signature, hints = _signature(rule.function)
    rest, spare = list(arguments), dict(attributes)
    found: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            found[name], spare = spare, {}
            continue
        hint = hints[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            # An ATen rule's required parameters after `*rest` take the last inputs.
            last = [it for it in signature.parameters.values() if it.kind is it.KEYWORD_ONLY and it.default is it.empty]
            names = [it.name for it in last if it.name not in spare and rule.operator.startswith("aten::")]
            cut = max(len(rest) - len(names), 0)
            spare.update(zip(names, rest[cut:]))
            value, rest, hint = rest[:cut], [], list[hint]  # type: ignore[valid-type]
        elif name in spare:
            value = spare.pop(name)
        elif rest and parameter.kind is not parameter.KEYWORD_ONLY:
            value = rest.pop(0)
        elif parameter.default is parameter.empty:
            raise Mismatch(f"the argument {name} is missing")
        else:
            found[name] = parameter.default
            continue
        if value is None and parameter.default is not parameter.empty and type(None) not in typing.get_args(hint):
            found[name] = parameter.default
            continue
        try:
            found[name] = _convert(op, value, hint, rule.per_part)
        except Mismatch as mismatch:
            raise Mismatch(f"the argument {name} {mismatch}") from None
    if any(value is not None for value in rest):
        raise Mismatch(f"it has {len(arguments)} inputs, {len(rest)} more than the rule takes")
    if spare:
        raise Mismatch(f"the attribute {min(spare)} is not handled")
    return inspect.BoundArguments(signature, found)


def each(tree: Any, function: Callable[[Any], Any], kinds: Any = Tensor | Complex) -> Any:
    """`tree` with `function` applied to each leaf of these kinds."""
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(each(item, function, kinds) for item in tree)
    return function(tree) if isinstance(tree, kinds) else tree


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        for item in tree:
            yield from leaves(item)
    else:
        yield tree


def values_of(tree: Any) -> list[Value]:
    """The graph's values behind all tensors and complex pairs in `tree`."""
    parts = (part for it in leaves(tree) for part in ((it.re, it.im) if isinstance(it, Complex) else (it,)))
    return [part._value if isinstance(part, Tensor) else part for part in parts if isinstance(part, Tensor | Value)]


def _operands(rule: Rule, bound: inspect.BoundArguments) -> list[str]:
    """The parameters that hold data, as opposed to sizes."""
    hints = _signature(rule.function)[1]

    def holds_data(hint: Any) -> bool:
        members = typing.get_args(hint)
        return hint in (Tensor, Complex) or (int not in members and any(map(holds_data, members)))

    return [name for name in bound.arguments if holds_data(hints[name])]


@functools.cache
def takes_the_node(rule: Rule) -> bool:
    """Whether its one parameter is for the whole node, and not for an argument."""
    return list(_signature(rule.function)[1].values()) == [Producer]


def takes_a_type(rule: Rule) -> bool:
    """Whether an argument can choose the type of the result."""
    return any(DType in (hint, *typing.get_args(hint)) for hint in _signature(rule.function)[1].values())


def update(rule: Rule, bound: inspect.BoundArguments, function: Callable[[Any], Any]) -> inspect.BoundArguments:
    """The arguments, with `function` applied to each that holds data."""
    changed = {name: each(bound.arguments[name], function) for name in _operands(rule, bound)}
    return inspect.BoundArguments(bound.signature, {**bound.arguments, **changed})


def _cast(x: Tensor | Complex, dtype: DType | type, only: Callable[[DType], bool] = lambda _: True) -> Any:
    if isinstance(x, Complex):
        return x.map(lambda part: _cast(part, dtype, only))
    return x.cast(dtype) if only(x.dtype) else x


def _is_half(dtype: DType) -> bool:
    return dtype.name in ("float16", "bfloat16")


def _exceeds_half(x: Tensor | Complex) -> bool:
    """PyTorch keeps a Python number in float32 when it meets a float16 tensor."""
    if not isinstance(x, Tensor) or x._value.shape != () or x.dtype == np.float16:
        return False
    if (number := x._value.constant(1)) is None:
        return False
    magnitude = abs(float(number))
    return 0 < magnitude < 2**-14 or 65504 < magnitude < np.inf


def _widened_half(rule: Rule, operands: list[Any], promoted: DType | None) -> DType | None:
    """The 16-bit type that is computed in float32 and cast back at the end, if there is one."""
    if rule.widen:
        dtypes = [x.dtype for x in operands] if promoted is None else [promoted]
        return next(filter(_is_half, dtypes), None)
    if promoted == np.float16 and any(map(_exceeds_half, operands)):
        return promoted
    return None


def _call(op: Builder, rule: Rule, bound: inspect.BoundArguments) -> Any:
    return rule.function(op, *bound.args, **bound.kwargs)


def _call_per_part(op: Builder, rule: Rule, bound: inspect.BoundArguments) -> Any:
    """A linear rule on the real parts, then on the imaginary ones. Indices go into both as they are."""

    def real(x: Tensor | Complex) -> Tensor:
        return x.re if isinstance(x, Complex) else x

    def imaginary(x: Tensor | Complex) -> Tensor:
        return Complex.of(x).im if isinstance(x, Complex) or x.is_float else x

    real_results = _call(op, rule, update(rule, bound, real))
    imaginary_results = leaves(_call(op, rule, update(rule, bound, imaginary)))
    return each(real_results, lambda part: Complex(part, next(imaginary_results)))


def apply(op: Builder, rule: Rule, bound: inspect.BoundArguments) -> tuple[Any, DType | None]:
    """The rule's results, and the type that its operands were promoted to."""
    operands = [x for name in _operands(rule, bound) for x in leaves(bound.arguments[name]) if x is not None]
    dtype = promoted_type(rule.promote, operands) if rule.promote else None
    half = _widened_half(rule, operands, dtype)
    if dtype is not None:
        if half is not None:
            dtype = np.dtype(np.float32)
        bound = update(rule, bound, functools.partial(_cast, dtype=dtype))
    elif half is not None:
        bound = update(rule, bound, lambda x: _cast(x, np.float32, _is_half))
    if rule.per_part and any(isinstance(x, Complex) for x in operands):
        results = _call_per_part(op, rule, bound)
    else:
        results = _call(op, rule, bound)
    if half is not None:
        results = each(results, lambda x: _cast(x, half, lambda it: it == np.float32), Tensor)
    return results, dtype
