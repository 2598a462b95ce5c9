"""Puts the answer of the target's runtime into the report."""

from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from ..graph.traversal import label
from ..record import Blocker, Repair, Report, Rewritten
from ..search.answer import Answer, Culprit
from .text import grouped, replacement_of


def add_answer(report: Report, answer: Answer, records: Mapping[ir.Node, Rewritten]) -> None:
    report.runtime = answer.runtime if answer.was_run else None
    report.note(*answer.notes)
    for comparison in answer.comparisons:
        report.keep_worst(comparison)
    if answer.culprit:
        _add_culprit(report, answer.runtime, answer.culprit)
        return
    if answer.was_run and not answer.computes:
        report.note(f"{answer.runtime} built the model but computed nothing; the values were checked in ONNX Runtime")
    # A node's replacement may have needed repairs of its own. Its first fault is the one that the user knows.
    firsts = {node: fault for fault in reversed(answer.repairs) for node in fault.sources}
    for fault in answer.repairs:
        rewritten = [records[node] for node in fault.sources if node in records and firsts[node] is fault]
        if fault.remedy or rewritten:
            remedy = fault.remedy or replacement_of(rewritten)
            report.repairs.append(Repair(fault.subject, fault.failure.words, remedy, [it.node for it in rewritten]))
    same = grouped(report.repairs, lambda it: (it.subject, it.replacement))
    report.repairs = [replace(group[0], nodes=[node for it in group for node in it.nodes]) for group in same]


def _add_culprit(report: Report, runtime: str, culprit: Culprit) -> None:
    node, difference = culprit.node, culprit.failure.difference
    name, operator = (label(node.source), node.op_type) if node else ("the model", runtime)
    way_out = "pass a rule of your own for it with --rules, or another version of the runtime with --runtime-python"
    if culprit.static_helps:
        way_out = "pass --static; it fails only with dynamic sizes"
    elif culprit.model is not None:
        way_out += ". With --report, a minimal model for a bug report is saved too"
    if difference is None:
        report.blockers.append(Blocker(name, operator, f"{runtime} cannot run it: {culprit.failure.words}", way_out))
        return
    report.outputs.append(replace(difference, subject=name))
    subject = f"the node {name} ({operator})" if node else difference.subject
    report.verdict = "different"
    report.message = f"{subject} differs from {difference.against}: {difference.problem}. Way out: {way_out}"


def where_it_ran(answer: Answer | None) -> str:
    if answer is None or not answer.was_run:
        return ""
    return f", and {'right' if answer.computes else 'built'} in {answer.runtime}"


def why_not_run(answer: Answer | None) -> str:
    if answer is None or answer.was_run:
        return ""
    return f"; not run in {answer.runtime}" + (f", because {answer.not_run_because}" if answer.not_run_because else "")
