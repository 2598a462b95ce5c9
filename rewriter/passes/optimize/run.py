"""Simplifies a swept graph in rounds, and assembles the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from ...authoring.dialects import read_call
from ...errors import Unsupported
from ...graph.draft import shell_of
from ...graph.nodes import RANDOM, Graph
from ...reasons import Avoided, Several
from ..assemble import assemble
from ..legalize.leftovers import leftovers, live_nodes
from ..legalize.static_shapes import Evaluator
from ..plan import Plan
from ..records import Assembled, Blocked, Legalized, Optimized, Transformed
from .constant_outputs import ConstantOutputRound
from .editor import Editor
from .floats import FloatRound
from .forms import FormRound
from .gathers import GatherRound
from .sinking import SinkingRound
from .walk import Round

_ROUNDS = 4  # a round sees what the one before left unread; few models gain from a third


def has_rounds(plan: Plan) -> bool:
    target = plan.target
    return bool(plan.optimize or target.drops_constant_outputs or target.floats_up_to or target.merges_gathers)


def optimize(so_far: Transformed, plan: Plan) -> Transformed:
    """`--optimize`, and the rounds that the target needs. Only the first may be left out; a fault in those blocks."""
    try:
        return _after_the_rounds(so_far, plan)
    except Unsupported as reason:
        note = f"--optimize was left out, because the target would refuse its result: {reason}"
        noted = replace(so_far, first=replace(so_far.first, notes=[*so_far.first.notes, note]))
        return _after_the_rounds(noted, replace(plan, optimize=False))


def _after_the_rounds(so_far: Transformed, plan: Plan) -> Transformed:
    """Raises Unsupported if the target would refuse what `--optimize` made."""
    before, legalized = so_far.first, so_far.first.legalized
    editor, graph = Editor(legalized, plan.registry), legalized.graph
    evaluator = _evaluator_for(legalized)
    rounds: list[Round] = []
    notes = _notes(legalized.model) if plan.optimize else []
    refused: dict[ir.Node, Unsupported] = {}
    inexact: Mapping[ir.Node, Unsupported] = {}
    while plan.optimize and len(rounds) < _ROUNDS and (not rounds or rounds[-1].changes):
        rounds.append(Round(editor, evaluator))
        graph = rounds[-1].of(graph)
    if plan.target.drops_constant_outputs:
        rounds.append(ConstantOutputRound(editor, evaluator))
        graph = rounds[-1].of(graph)
    if largest := plan.target.floats_up_to:
        editor = _strict_editor(legalized, plan)
        rounds.append(floats := FloatRound(editor, evaluator, graph, largest))
        graph = floats.of(graph)
        notes += floats.notes
        inexact = floats.inexact
    if plan.target.merges_gathers:
        rounds.append(gathers := GatherRound(editor, evaluator))
        graph = gathers.of(graph)
        refused |= gathers.still_merged
    if largest:  # the nodes that waited for float arithmetic were not judged before
        refused |= _refusals(editor, graph)
    elif plan.optimize:
        _require_legal(editor, legalized.graph, graph)
    elif rounds:
        refused |= _new_refusals(editor, legalized.graph, graph)
    blocked = {
        node: Blocked(read_call(node, plan.registry, legalized.model), Several([why, inexact.get(node, why)]))
        for node, why in refused.items()
        if not isinstance(why, Avoided)  # such a node may stay
    }
    if not (plan.optimize or blocked or any(it.changes for it in rounds)):
        return so_far
    return replace(so_far, optimized=_assembled(before, graph, editor, rounds, plan, notes, blocked))


def with_forms(so_far: Transformed, plan: Plan) -> Transformed:
    """Puts the plan's forms in place, and cancels what they move back and forth. Without those that are refused."""
    before = so_far.sweeps[-1]
    editor, evaluator = _strict_editor(before.legalized, plan), _evaluator_for(before.legalized)
    forms = FormRound(editor, evaluator, before.names, plan.forms)
    rounds: list[Round] = [forms]
    graph = forms.of(before.legalized.graph)
    while len(rounds) < _ROUNDS and rounds[-1].changes:
        rounds.append(SinkingRound(editor, evaluator, forms.sources))
        graph = rounds[-1].of(graph)
    try:
        _require_legal(editor, before.legalized.graph, graph)
        tuned = _assembled(before, graph, editor, rounds, plan, [])
    except Unsupported:
        return so_far
    return replace(so_far, tuned=replace(tuned, forms=forms.taken))


def _strict_editor(legalized: Legalized, plan: Plan) -> Editor:
    """One that lets no node wait for float arithmetic."""
    return Editor(replace(legalized, target=replace(legalized.target, floats_up_to=0)), plan.registry)


def _evaluator_for(legalized: Legalized) -> Evaluator:
    return Evaluator({**legalized.model.opset_imports, "": legalized.opset})


def _assembled(
    before: Assembled,
    graph: Graph,
    editor: Editor,
    rounds: Sequence[Round],
    plan: Plan,
    notes: Sequence[str],
    blocked: Mapping[ir.Node, Blocked] | None = None,
) -> Optimized:
    """Raises Unsupported if the target allows no node that could give an output its name."""
    legalized, became = before.legalized, rounds[0].became
    for later in rounds[1:]:
        became = {old: later.became[new] for old, new in became.items() if new in later.became}
    _name_outputs(editor, graph, list(legalized.model.graph.outputs))
    after = assemble(replace(legalized, graph=graph, swept=graph), shell_of(before.draft.skeleton), plan.oldest_ir)
    del after.draft.skeleton.graph.output[:]
    after.draft.skeleton.graph.output.extend(before.draft.skeleton.graph.output)
    after = replace(
        after, legalized=replace(after.legalized, rewrites={}, decided={}, blocked=blocked or {}), notes=notes
    )
    return Optimized(legalized, after, became)


def _notes(model: ir.Model) -> list[str]:
    """Old exporters list every weight as an input."""
    count = sum(value.is_initializer() for value in model.graph.inputs)
    why = "so callers may override them and nothing is folded into them; --pin makes one a constant"
    return [f"{count} of the inputs have a default, {why}"] if count else []


def _name_outputs(editor: Editor, graph: Graph, outputs: list[ir.Value] | None = None) -> None:
    """The node that makes an output takes its name, or the file needs a copy. The check finds draws by their names."""
    own = {value for node in graph.nodes if node.op_type not in RANDOM for value in node.outputs}
    with editor.inside(graph):
        for node in list(graph.nodes):
            for inner in node.subgraphs:
                _name_outputs(editor, inner)
        for position, value in enumerate(graph.outputs):
            name = outputs[position] if outputs else value.origin
            if value in own:
                own.remove(value)
                value.origin = name
            elif editor.target.limits_on("Identity") and not (outputs and value.origin is name):
                editor.emitter.source = ir.node("Identity", [], name=name.name if name else None)
                graph.outputs[position] = editor.emitter.copy(value)


def _refusals(editor: Editor, graph: Graph) -> dict[ir.Node, Unsupported]:
    found = {node.source: why for node in live_nodes(graph) if (why := editor.refusal(node))}
    return {**found, **leftovers(graph, editor.emitter)}


def _new_refusals(editor: Editor, before: Graph, after: Graph) -> dict[ir.Node, Unsupported]:
    """A node that was only copied may have inputs of another kind now, such as constants."""
    now = _refusals(editor, after)
    tolerated = _refusals(editor, before) if now else {}
    return {node: why for node, why in now.items() if node not in tolerated}


def _require_legal(editor: Editor, before: Graph, after: Graph) -> None:
    for reason in _new_refusals(editor, before, after).values():
        raise reason
