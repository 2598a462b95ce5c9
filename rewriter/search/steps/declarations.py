"""Declares the model's shapes more plainly and inlines its functions, for a runtime that is strict about either."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...graph.nodes import declared_dim
from ..answers import Refused, Wrong
from ..candidate import Candidate, Context, Proposal, Repair

_APART = "a name for each dynamic axis of an input, and no symbolic shapes inside"
_SHARED = "one name for the dynamic axes that were equally long on every input, and no symbolic shapes inside"


def plainer_if_blamed(best: Candidate, context: Context) -> Iterator[Proposal]:
    """For a runtime whose words hold a name that only the inner values have for a size."""
    if not isinstance(best.fault, Refused) or best.plan.axis_names is not None:
        return
    graph = best.attempt.transformed.draft.skeleton.graph
    inner, given = (
        {dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim}
        for infos in ([*graph.value_info, *graph.output], graph.input)
    )
    if (inner - given) & set(re.findall(r"\w{4,}", best.fault.words)):
        yield from itertools.islice(_plainer(best, context, best.fault.words), 1)


def plainer_if_refused(best: Candidate, context: Context) -> Iterator[Proposal]:
    if isinstance(best.fault, Refused):
        yield from _plainer(best, context, best.fault.words)


def plainer_if_wrong(best: Candidate, context: Context) -> Iterator[Proposal]:
    """This comes last, since declarations seldom spoil values."""
    if isinstance(best.fault, Wrong):
        yield from _plainer(best, context, best.fault.words)


def _plainer(best: Candidate, context: Context, words: str) -> Iterator[Proposal]:
    plan = best.plan
    inlined = replace(plan, target=replace(plan.target, functions=False))
    repairs = [Repair("the model's functions", words, "their nodes")] * bool(
        best.attempt.transformed.draft.skeleton.functions
    )
    apart, shared = _axis_names(best, context, share=False), _axis_names(best, context, share=True)
    if plan.axis_names is None:
        remedy = _APART if apart else "no node that has the name of a weight"
        if apart or _has_a_node_named_like_a_weight(best):
            repairs.append(Repair("the declared shapes" if apart else "the names", words, remedy))
        if repairs:
            yield Proposal(replace(inlined, axis_names=apart), repairs)
    if shared != apart and plan.axis_names != shared:
        yield Proposal(replace(inlined, axis_names=shared), [Repair("the declared shapes", words, _SHARED)])


def _has_a_node_named_like_a_weight(best: Candidate) -> bool:
    draft = best.attempt.transformed.draft
    return any(node.name in draft.weights for node in draft.skeleton.graph.node)


def _axis_names(best: Candidate, context: Context, share: bool) -> dict[tuple[str, int], str]:
    """The user's names stay if they are plain and true. With `share`, axes that were always equal get one name."""
    runs = context.yardstick.runs
    names: dict[tuple[str, int], str] = {}
    sizes_named: dict[str, object] = {}
    first_name: dict[object, str] = {}
    for number, value in enumerate(best.attempt.transformed.first.legalized.model.graph.inputs):
        for axis, dim in enumerate(map(declared_dim, value.shape or ())):
            if isinstance(dim, int) or value.is_initializer():
                continue
            sizes = tuple(
                np.shape(run.feeds[str(value.name)])[axis : axis + 1] for run in runs if value.name in run.feeds
            )
            name = re.sub(r"\W+", "_", f"{dim}", flags=re.ASCII)
            if dim is None or not name.isidentifier() or sizes_named.setdefault(name, sizes) != sizes:
                name = f"size{number}_{axis}"
            names[str(value.name), axis] = first_name.setdefault(sizes, name) if share and sizes else name
    return names
