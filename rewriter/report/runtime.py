"""Puts the outcome of the search into the report."""

from collections.abc import Mapping
from dataclasses import replace

from ..graph.traversal import label
from ..passes.records import Legalized
from ..record import Blocker, Repair, Report, Rewritten
from ..search.answers import FellBack, Right, Unknown, Wrong
from ..search.outcome import Outcome, Unmended
from .changes import change_made
from .quoting import quoted
from .text import grouped

_RANGES = {"float16": "floats in float16, up to 65,504", 32: "integers in 32 bits"}


def add_outcome(report: Report, outcome: Outcome, legalized: Legalized, records: Mapping[str, Rewritten]) -> None:
    """`records` go by the nodes' names."""
    report.runtime = outcome.name if outcome.runtime else None
    report.note(*outcome.notes)
    report.unchecked += outcome.unchecked
    if outcome.unmended:
        _add_unmended(report, outcome.name, outcome.unmended)
        return
    verdict = outcome.verdict
    if isinstance(verdict, Right):
        for comparison in verdict.comparisons:
            report.keep_worst(comparison)
        for allowed in (*verdict.allowed, *outcome.allowed):
            report.allow(allowed)
        report.converted = verdict.converted
    if isinstance(verdict, FellBack):
        report.fell_back = list(verdict.nodes)
    if outcome.runtime and not outcome.runtime.computes:
        report.note(f"{outcome.name} built the model but computed nothing; the values were checked in ONNX Runtime")
    _add_repairs(report, outcome, legalized, records)


def _add_repairs(report: Report, outcome: Outcome, legalized: Legalized, records: Mapping[str, Rewritten]) -> None:
    rewrites = {label(node): rewrite for node, rewrite in legalized.rewrites.items()}
    listed: set[str] = set()
    for repair in outcome.repairs:
        # A node's replacement may have needed repairs of its own. Its first fault is the one that the user knows.
        nodes = [name for name in repair.nodes if name not in listed]
        listed.update(nodes)
        if repair.remedy:
            report.repairs.append(Repair(repair.subject, repair.words, repair.remedy))
        for name in nodes:
            remedy = change_made(rewrites.get(name), records.get(name), legalized)
            report.repairs.append(Repair(repair.subject, repair.words, remedy, [name]))
    same = grouped(report.repairs, lambda it: (it.subject, it.fault))
    report.repairs = [replace(group[0], nodes=[node for it in group for node in it.nodes]) for group in same]


def _add_unmended(report: Report, runtime: str, unmended: Unmended) -> None:
    node, fault = unmended.node, unmended.fault
    name, operator = (label(node.source), node.source.op_type) if node else ("the model", runtime)
    way_out = "pass a rule of your own for it with --rules, or another version of the runtime with --runtime-python"
    if unmended.probe is not None:
        way_out += ". With --report, a minimal model for a bug report is saved too"
    if not isinstance(fault, Wrong):
        what = "it" if node is None or node.op_type == operator else f"the {node.op_type} in its replacement"
        report.blockers.append(Blocker(name, operator, f"{runtime} cannot run {what}: {quoted(fault.words)}", way_out))
        return
    difference = fault.comparison
    report.outputs.append(replace(difference, subject=name))
    subject = f"the node {name} ({operator})" if node else difference.subject
    report.verdict = "different"
    if fault.noise:
        report.message = (
            f"{subject} differs from {difference.against}: {fault.words}. The original itself moves by "
            f"{fault.noise:.2g} when its weights and inputs move by one rounding, so no other runtime can be shown "
            "to agree with it. Way out: accept such a difference with --atol, or stop before the nodes that magnify it "
            "with --end-at"
        )
        return
    report.message = f"{subject} differs from {difference.against}: {fault.words}. Way out: {way_out}"


def where_it_ran(outcome: Outcome | None, has_wide_integers: bool) -> str:
    if outcome is None or outcome.runtime is None:
        return ""
    runtime, verdict = outcome.runtime, outcome.verdict
    remarks = [f"{runtime.stand_in}, not on a device"] if runtime.stand_in else []
    if isinstance(verdict, FellBack):
        remarks.append(f"{len(verdict.nodes)} node{'s' * (len(verdict.nodes) > 1)} left to the CPU")
    formats = (runtime.precision, runtime.integer_bits if has_wide_integers else None)
    if ranges := [_RANGES[it] for it in formats if it in _RANGES]:
        remarks.append(f"it computes {' and '.join(ranges)}")
    if has_wide_integers and not runtime.negative_indices:
        remarks.append("no index may be negative")
    done = "right" if runtime.computes else "built"
    if isinstance(verdict, Unknown):
        done = "loaded"
    return f", and {done} in {outcome.name}" + (f" ({'; '.join(remarks)})" if remarks else "")


def why_not_run(outcome: Outcome | None) -> str:
    if outcome is None or outcome.runtime:
        return ""
    return f"; not run in {outcome.name}" + (f", because {outcome.not_run_because}" if outcome.not_run_because else "")
