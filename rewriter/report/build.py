"""Fills the report from the records that the passes and the check return."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..authoring.binding import values_of
from ..authoring.registry import BUILT_IN
from ..check.findings import Checked, Different
from ..errors import CheckError, UnsupportedError
from ..graph.nodes import Node, describe
from ..graph.retyping import graphs_in
from ..graph.serialize import needed
from ..graph.traversal import label, subgraphs
from ..passes.plan import Plan
from ..passes.records import Blocked, Legalized, Rewrite, Transformed
from ..reasons import NoRule
from ..record import Blocker, Drawn, Precision, Report, Rewritten
from ..runtimes.kernels import is_runtimes_own
from ..search.outcome import Outcome
from .precision import summary
from .runtime import add_outcome, where_it_ran, why_not_run
from .starter import described, starter_rule
from .text import blocker_lines, printable

_DRAWN_NODES = 14
_USUAL_WAY_OUT = "change that in the model, or pass a rule of your own with --rules"
_KEEP_IT = "ONNX Runtime runs this node, so pass --target onnxruntime if you deploy there"
_VERDICTS = {
    "equivalent": "shown equivalent",
    "partly checked": "valid, but only partly checked",
    "not checked": "not checked",
}
_LIBRARY_FRAME = re.compile(r"[/\\]torch[/\\]|<eval_with_key>|<string>")
_FRAMES = re.compile(r'File "([^"\n]+)", line (\d+)|^(\S[^\n(]*\.py)\((\d+)\)', re.MULTILINE)


def add_attempt(
    report: Report, plan: Plan, transformed: Transformed, checked: Checked, outcome: Outcome | None
) -> None:
    report.note(*plan.notes)
    records: dict[ir.Node, Rewritten] = {}
    for assembled in transformed.sweeps:
        records |= _add_sweep(report, assembled.legalized, assembled.nodes)
        report.note(*assembled.notes)
        report.after = replace(report.after, opset=assembled.legalized.opset, nodes=len(assembled.nodes))
    for node, comparison in checked.agreed.items():
        if node in records:  # or else it is a plugin node, rewritten for the check alone
            records[node].check = comparison
    for comparison in checked.outputs:
        report.keep_worst(comparison)
    report.input_sets += checked.input_sets
    report.unchecked += checked.unchecked
    report.note(*checked.notes)
    for allowed in checked.allowed:
        report.allow(allowed)
    if difference := checked.difference:
        _add_difference(report, plan, difference, records.get(difference.rewrite.node) if difference.rewrite else None)
    elif outcome:
        add_outcome(report, outcome, transformed.first.legalized, {it.node: it for it in records.values()})


def add_precision(report: Report, precision: Precision | None, transformed: Transformed) -> None:
    report.precision = precision
    if precision:
        report.after.nodes = sum(len(graph.node) for graph in graphs_in(transformed.draft.skeleton.graph))


def add_retry(report: Report, retry: list[str] | None) -> None:
    """Advice that was tried takes the place of all other."""
    report.retry = retry
    if retry is None:
        return
    way_out = f"pass {shlex.join(retry)}, which was tried and works"
    report.blockers = [replace(blocker, way_out=way_out) for blocker in report.blockers]
    if report.verdict == "different":
        report.message = f"{report.message.rpartition('Way out: ')[0]}Way out: {way_out}"


def add_files(report: Report, files: Sequence[Path], outgrew: bool) -> None:
    """`outgrew` says that a data file, if there is one, comes as a surprise."""
    report.after.bytes = sum(file.stat().st_size for file in files) or None
    if outgrew and len(files) > 1:
        report.note("the model is above 2 GB, so its weights were saved beside it as external data")


def _add_difference(report: Report, plan: Plan, difference: Different, record: Rewritten | None) -> None:
    found, rewrite = difference.comparison, difference.rewrite
    if rewrite is None:
        way_out = "drop --optimize" if plan.optimize else "check the inputs and the expected outputs, if you gave any"
    elif not rewrite.rule.module.startswith((BUILT_IN, f"{__name__.partition('.')[0]}.")):
        way_out = "mend that rule"
    elif rewrite.members:
        way_out = f"pass --skip {rewrite.rule.name}"
    elif "::" in rewrite.call.operator:
        way_out = "pass a rule of your own with --rules"
    else:
        way_out = f"choose a target, an opset and a --forbid that let {rewrite.call.operator} stay"
    if record is None:
        report.outputs.append(found)
        subject = found.subject
    else:
        record.check = found
        what = ", ".join(filter(None, (record.operator, record.where)))
        subject = f"the node {found.subject} ({what}), rewritten by the rule {record.rule},"
    way_out = difference.way_out or f"{way_out}, or accept the difference with --rtol and --atol"
    sentences = f"{subject} differs from {found.against}: {found.problem}", difference.advice, f"Way out: {way_out}"
    report.verdict, report.message = "different", ". ".join(filter(None, sentences))


def conclude(
    report: Report,
    checked: Checked | None,
    asked: Outcome | None,
    transformed: Transformed,
    plan_only: bool,
    wanted_output: bool,
) -> None:
    """Gives the verdict, and raises it unless it is a success."""
    done = f"{len(report.rewrites)} node{'s' * (len(report.rewrites) != 1)}"
    if report.verdict == "different":
        raise CheckError(printable(report.message))
    if count := len(report.blockers):
        saved = f"; the rest was rewritten and saved as {report.after.path}, unchecked"
        outcome = saved if report.after.path else "; nothing was written" * wanted_output
        report.verdict, report.message = "blocked", f"{count} node{' is' if count == 1 else 's are'} blocked{outcome}"
        raise UnsupportedError("\n".join(map(printable, (report.message, *blocker_lines(report.blockers)))))
    if plan_only:
        report.verdict = "planned"
        report.message = f"{done} would be rewritten, and nothing blocks; name an output file to go on"
        return
    report.verdict = "not checked" if checked is None else "partly checked" if report.unchecked else "equivalent"
    one_size = " at one size only" if checked and checked.at_one_size else ""
    saved = f"; saved as {report.after.path}" if report.after.path else ""
    others = ["the interface"] * bool(report.interface) + [it.subject for it in report.repairs if not it.nodes]
    changes = [f"{done} rewritten"] if report.rewrites else []
    if others:
        changes.append(f"{' and '.join(dict.fromkeys(others))} changed")
    done = ", ".join(changes) or "no node needed rewriting"
    ran = where_it_ran(asked, _computes_wide_integers(transformed)) if asked and asked.runtime else ""
    narrowed = f"; {summary(report.precision)}" if report.precision else ""
    report.message = f"{done}, {_VERDICTS[report.verdict]}{one_size}{ran}{narrowed}{saved}{why_not_run(asked)}"


def _computes_wide_integers(transformed: Transformed) -> bool:
    graph = transformed.first.legalized.graph
    return any(value.dtype in (np.int64, np.uint64) for value in (*graph.inputs, *graph.outputs) if value.dtype)


def _add_sweep(report: Report, legalized: Legalized, nodes: Sequence[Node]) -> dict[ir.Node, Rewritten]:
    by_source = defaultdict(list)
    for new_node in nodes:
        by_source[new_node.source].append(new_node)
    records, drawn = {}, set()
    for node, rewrite in legalized.rewrites.items():
        operator = rewrite.call.operator
        record = records[node] = Rewritten(label(node), operator, rewrite.rule.name, origin_of(node))
        record.inputs = [described(legalized.values[value]) for value in rewrite.call.values()]
        record.outputs = [described(result) for result in rewrite.results if result is not None]
        # Sizes that it only shares do not count. The result itself may be gone, if the next node reads past it.
        own = needed(rewrite.nodes if subgraphs(node) else by_source[node], set(values_of(rewrite.results)))
        own = own or [it for it in by_source[node] if it.outputs[0] not in legalized.from_sizes]
        record.replacement = dict(Counter(new_node.op_type for new_node in own))
        record.declined = list(rewrite.declined)
        if (operator, record.rule) not in drawn:
            drawn.add((operator, record.rule))
            record.drawing = _drawing(legalized, rewrite, own)
        for text in rewrite.notes:
            report.note(f"{operator}: {text}")
    report.rewrites += records.values()
    report.blockers += [_blocker(legalized, node, blocked) for node, blocked in legalized.blocked.items()]
    if legalized.decided:
        report.note(f"{len(legalized.decided)} If nodes had a known condition, and became their branch")
    return records


def origin_of(node: ir.Node) -> str:
    """The module path and the source line that an exporter recorded."""
    props = node.metadata_props
    scopes = re.findall(r"(?:^|/)([^/:]+): ", props.get("namespace", ""))
    module = scopes[-2] if len(scopes) > 1 else "/".join((node.name or "").split("/")[1:-1])
    frames = [(a or c, b or d) for a, b, c, d in _FRAMES.findall(props.get("pkg.torch.onnx.stack_trace", ""))][::-1]
    frames += [(a or c, b or d) for a, b, c, d in _FRAMES.findall((node.doc_string or "")[:20_000])]
    own = [frame for frame in frames if not _LIBRARY_FRAME.search(frame[0])] or frames
    return ", ".join(filter(None, (module and f"module {module}", own and ":".join(own[0]))))  # type: ignore[arg-type]


def _drawing(legalized: Legalized, rewrite: Rewrite, nodes: list[Node]) -> list[Drawn]:
    """Of a long replacement, it shows the path of the data and leaves out the arithmetic on sizes."""
    place = {new: -1 - i for i, value in enumerate(rewrite.call.values()) for new in values_of(legalized.values[value])}
    if len(nodes) > _DRAWN_NODES:
        nodes = [node for node in nodes if node.outputs[0] not in legalized.from_sizes]
    drawing: list[Drawn] = []
    for node in nodes[:_DRAWN_NODES]:
        inputs = [place[new] for new in node.inputs if new in place and not new.is_constant]
        place |= dict.fromkeys(node.outputs, len(drawing))
        drawing.append(Drawn(node.op_type, describe(node.outputs[0]), inputs))
    return drawing


def _blocker(legalized: Legalized, node: ir.Node, blocked: Blocked) -> Blocker:
    reason, call = blocked.reason, blocked.call
    way_out = _USUAL_WAY_OUT if reason.way_out is None else reason.way_out
    if is_runtimes_own(node.domain, node.op_type) and legalized.target.name != "onnxruntime":
        way_out = "; otherwise ".join(filter(None, (_KEEP_IT, way_out)))
    starter = starter_rule(node, call, legalized.values) if isinstance(reason, NoRule) else ""
    return Blocker(label(node), call.operator, str(reason), way_out, origin_of(node), list(blocked.declined), starter)
