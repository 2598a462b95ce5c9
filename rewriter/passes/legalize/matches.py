"""Finds where patterns match. The graph stays as it is: the sweep treats a match as a rule for its last node."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
import onnx_ir as ir

from ...authoring.builder import Op
from ...authoring.dialects import Call
from ...authoring.function_bodies import replay
from ...authoring.pattern import Pattern
from ...authoring.registry import BUILT_IN, Registry, failure_in
from ...authoring.rule import Rule
from ...authoring.tensor import Tensor
from ...errors import InputError
from ...graph.attributes import attributes_of, constant_of
from ...graph.traversal import all_nodes


@dataclass(frozen=True)
class Match:
    members: list[ir.Node]  # in the graph's order
    call: Call
    rule: Rule


@dataclass(frozen=True)
class Form:
    """One way to write a pattern, with the operators in it and the one that it ends in."""

    pattern: Pattern
    matcher: Any
    op_types: frozenset[str]
    last: str | None

    @property
    def is_foreign(self) -> bool:
        return not all(map(onnx.defs.has, self.op_types)) or any(key[0] for key in _identifiers(self.matcher))


def _identifiers(matcher: Any) -> list[Any]:
    return [key for node in matcher._target_pattern if (key := node.op_identifier())]  # onnxscript has no public way


@functools.cache
def forms_of(pattern: Pattern) -> list[Form]:
    from onnxscript.rewriter import pattern as language

    try:
        matchers: list[Any] = [it if isinstance(it, language.Pattern) else language.Pattern(it) for it in pattern.forms]
        roots = [matcher._target_pattern.output_node.op_identifier() for matcher in matchers]
    except Exception as error:  # the user's own code
        raise InputError(
            f"the pattern {pattern.name} is malformed, or ends in several nodes: {_fault(pattern, error)}"
        ) from error
    return [
        Form(pattern, it, frozenset(key[1] for key in _identifiers(it)), root and root[1])
        for it, root in zip(matchers, roots)
    ]


def _fault(pattern: Pattern, error: Exception) -> str:
    return failure_in(error, getattr(getattr(pattern.forms[0], "__code__", None), "co_filename", ""))


def before_legalizing(model: ir.Model, registry: Registry) -> dict[ir.Node, list[Match]]:
    """The matches in the original. A user's pattern of standard nodes waits for `fuse`, where shapes are known."""
    op_types = {node.op_type for node in all_nodes(model.graph)}
    forms = applicable((pattern for pattern in registry.patterns if pattern.scope == "model"), op_types)
    return find(model, [it for it in forms if it.is_foreign or not registry.was_given(it.pattern)], lambda *_: True)


def applicable(patterns: Iterable[Pattern], op_types: Collection[str]) -> list[Form]:
    likely = (it for it in patterns if not it.rule.module.startswith(BUILT_IN) or _may_occur(it, op_types))
    return [form for pattern in likely for form in forms_of(pattern) if form.op_types.issubset(op_types)]


def _may_occur(pattern: Pattern, op_types: Collection[str]) -> bool:
    """Whether the model has each operator of some form. This spares most runs onnxscript's slow import."""
    for form in pattern.forms:
        recorder = _Recorder()
        form(*[recorder] * form.__code__.co_argcount)
        if recorder.op_types.issubset(op_types):
            return True
    return False


class _Recorder:
    """Stands for the builder and for every value of a form."""

    def __init__(self) -> None:
        self.op_types: set[str] = set()

    def __getattr__(self, op_type: str) -> Callable[..., "_Recorder"]:
        self.op_types.add(op_type)
        return lambda *inputs, **attributes: self

    def __getitem__(self, output: int) -> "_Recorder":
        return self


def find(
    model: ir.Model, forms: Sequence[Form], accept: Callable[[Form, list[ir.Node]], bool]
) -> dict[ir.Node, list[Match]]:
    """The matches that end in each node."""
    position = {node: i for i, node in enumerate(all_nodes(model.graph))} if forms else {}
    for node in position:
        while node.inputs and node.inputs[-1] is None and not node.domain:
            node.resize_inputs(len(node.inputs) - 1)
        if node.op_type == "Constant" and len(node.outputs) == 1:
            node.outputs[0].const_value = constant_of(attributes_of(node))
    found: dict[ir.Node, list[Match]] = {}
    for node in position:
        for form in (form for form in forms if form.last in (None, node.op_type)):
            try:
                match = _match(model, node, form, position)
            except Exception as error:  # the user's own condition or replacement
                raise InputError(f"the pattern {form.pattern.name} raised {_fault(form.pattern, error)}") from error
            if match and accept(form, match.members):
                found.setdefault(node, []).append(match)
    return found


def _match(model: ir.Model, node: ir.Node, form: Form, position: dict[ir.Node, int]) -> Match | None:
    rule = form.pattern.rule
    if hasattr(form.matcher, "try_rewrite"):
        delta = form.matcher.try_rewrite(model, node.graph, node)
        if delta is None:
            return None
        arguments, function = _replaying(node, delta, model.opset_imports[""])
        return Match(
            sorted(set(delta.match.nodes), key=position.__getitem__),
            Call(rule.name, arguments, {}),
            replace(rule, function=function),
        )
    result = form.matcher.match(model, node.graph, node, check_nodes_are_removable=False)
    if not result:
        return None
    named = {
        name: it.value if isinstance(it, ir.Attr) else it for name, it in result.bindings.items() if it is not None
    }
    for written, member in result.node_bindings.items():
        for name, value in attributes_of(member).items():
            if name not in written.attributes and named.setdefault(name, value) != value:
                return None
    return Match(sorted(set(result.nodes), key=position.__getitem__), Call(rule.name, [], named), rule)


def _replaying(node: ir.Node, delta: Any, opset: int) -> tuple[list[ir.Value], Callable[..., Any]]:
    """An onnxscript replacement, cut loose from the graph, as the arguments and the function of a rule."""
    own = {*delta.new_initializers, *(value for new in delta.new_nodes for value in new.outputs)}
    stand_ins: dict[ir.Value, ir.Value] = {}

    def loose(value: ir.Value) -> ir.Value:
        return value if value in own else stand_ins.setdefault(value, ir.Value())

    for new in delta.new_nodes:
        for place, value in enumerate(new.inputs):
            new.replace_input_with(place, value and loose(value))
    outputs = dict(zip(delta.match.outputs, map(loose, delta.new_outputs)))

    def function(op: Op, *inputs: Tensor) -> Any:
        values = {it: op.tensor(it.const_value) for it in delta.new_initializers} | dict(
            zip(stand_ins.values(), inputs)
        )
        replay(op, delta.new_nodes, values, opset)
        return tuple(values[outputs[value]] if value in outputs else None for value in node.outputs)

    return list(stand_ins), function
