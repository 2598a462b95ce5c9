"""Equal forms: which a node has, and the round that puts the chosen ones in place.

A form is a rule with the scope "tune". An operator that stands for a formula also has the rules that would spell it
out for a runtime that lacks it, since a runtime that has it may still be slow at it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from ...authoring.registry import Registry
from ...authoring.rule import Rule
from ...graph.matching import operator_of
from ...graph.nodes import Node, Value
from ...graph.traits import NORMS
from ..legalize.static_shapes import Evaluator
from .editor import Editor
from .walk import Round

_FORMULAS = NORMS | frozenset(
    """Attention BatchNormalization Col2Im ConvInteger DFT DepthToSpace DynamicQuantizeLinear Einsum Elu Erf Gelu
    GridSample HardSigmoid HardSwish LRN LeakyRelu Mish PRelu Resize RotaryEmbedding
    STFT Softplus SpaceToDepth Swish""".split()  # noqa: SIM905
)


def forms_of(node: Node, registry: Registry) -> list[Rule]:
    operator = operator_of(node)
    forms = list(registry.forms.get(operator, ()))
    if operator in _FORMULAS or "::" in operator:
        forms += [_spelled_out(rule) for rule in registry.rules_for(operator) if _is_exact(rule)][:1]
    return forms


def _is_exact(rule: Rule) -> bool:
    """Whether it gives the node's own values, and not just ones that are as good."""
    is_special = rule.plainer or rule.repairs or rule.until
    return not (is_special or rule.random or rule.align or rule.requantizes)


@functools.cache
def _spelled_out(rule: Rule) -> Rule:
    return replace(rule, name=f"{rule.name.partition('.')[0]}.spelled_out")


class FormRound(Round):
    """`wanted` has a form for some nodes, by the name of their first result. One that declines leaves its node."""

    def __init__(
        self, editor: Editor, evaluator: Evaluator, names: Mapping[Value, str], wanted: Mapping[str, Rule]
    ) -> None:
        super().__init__(editor, evaluator)
        self._names, self._wanted = names, wanted
        self.taken: dict[str, Rule] = {}
        self.sources: set[ir.Node] = set()  # of the nodes that the forms emitted

    def _simplified(self, old: Node, node: Node) -> Sequence[Value] | None:
        name = self._names.get(old.outputs[0], "")
        if (rule := self._wanted.get(name)) is None:
            return None
        results = self._by_first_of([partial(Editor.by_rule, rule=rule)], old, node)
        if results:
            self.taken[name] = rule
            self.sources.add(node.source)
        return results
