"""Fills the report from a finished sweep."""

import keyword
import re
from collections import Counter, defaultdict
from typing import Any

import onnx_ir as ir

from ..authoring.binding import values_of
from ..authoring.complex import Complex
from ..authoring.dialects import read_call
from ..authoring.tensor import Tensor
from ..errors import NeedsOpset
from ..graph.nodes import Node, Value, describe
from ..graph.serialize import needed
from ..graph.traversal import label
from ..passes.legalize.apply_rule import Blocked, Rewrite
from ..passes.legalize.sweep import Sweep
from ..record import Blocker, Drawn, Report, Rewritten

_DRAWN_NODES = 14
_LIBRARY_FRAME = re.compile(r"[/\\]torch[/\\]|<eval_with_key>|<string>")
_FRAMES = re.compile(r'File "([^"\n]+)", line (\d+)|^(\S[^\n(]*\.py)\((\d+)\)', re.MULTILINE)


def collect(sweep: Sweep, nodes: list[Node], report: Report) -> dict[ir.Node, Rewritten]:
    by_source = defaultdict(list)
    for new_node in nodes:
        by_source[new_node.source].append(new_node)
    records, drawn = {}, set()
    for node, rewrite in sweep.rewrites.items():
        operator = rewrite.call.operator
        record = records[node] = Rewritten(label(node), operator, rewrite.rule.name, origin_of(node))
        record.inputs = [_described(sweep.values[value]) for value in rewrite.call.values()]
        record.outputs = [_described(result) for result in rewrite.results if result is not None]
        own = needed(by_source[node], set(values_of(rewrite.results)))  # sizes that it only shares do not count
        record.replacement = dict(Counter(new_node.op_type for new_node in own))
        record.declined = rewrite.declined
        if (operator, record.rule) not in drawn:
            drawn.add((operator, record.rule))
            record.drawing = _drawing(sweep, rewrite, own)
        for text in rewrite.notes:
            report.note(f"{operator}: {text}")
    report.rewrites += records.values()
    report.blockers += [_blocker(sweep, node, blocked) for node, blocked in sweep.blocked.items()]
    if sweep.decided:
        report.note(f"{len(sweep.decided)} If nodes had a known condition, and became their branch")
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


def _described(known: Any) -> str:
    if isinstance(known, list):
        return f"list of {len(known)}"
    if isinstance(known, Complex):
        return f"complex {describe(known.re._value)}"
    if not isinstance(known, Tensor | Value):
        return repr(known)
    value = known._value if isinstance(known, Tensor) else known
    return (
        describe(value)
        if value.array is None or value.array.size > 6 or value.array.ndim > 1
        else str(value.array.tolist())
    )


def _drawing(sweep: Sweep, rewrite: Rewrite, nodes: list[Node]) -> list[Drawn]:
    """Of a long replacement, it shows the path of the data and leaves out the arithmetic on sizes."""
    place = {new: -1 - i for i, value in enumerate(rewrite.call.values()) for new in values_of(sweep.values[value])}
    if len(nodes) > _DRAWN_NODES:
        nodes = [node for node in nodes if node.outputs[0] not in sweep.emitter.from_sizes]
    drawing: list[Drawn] = []
    for node in nodes[:_DRAWN_NODES]:
        inputs = [place[new] for new in node.inputs if new in place and not new.is_constant]
        place |= dict.fromkeys(node.outputs, len(drawing))
        drawing.append(Drawn(node.op_type, describe(node.outputs[0]), inputs))
    return drawing


def _blocker(sweep: Sweep, node: ir.Node, blocked: Blocked) -> Blocker:
    found = Blocker(label(node), blocked.operator, str(blocked.cause), where=origin_of(node), declined=blocked.declined)
    if blocked.waits:
        found.reason = "it has a rule, but follows a blocked node, so its input types are unknown"
    elif isinstance(blocked.cause, NeedsOpset):
        found.way_out = f"drop --keep-opset, or pass --opset {blocked.cause.opset}"
    elif blocked.operator in sweep.registry.skipped and not blocked.has_rule:
        found.reason, found.way_out = "its rule was turned off", "drop it from --skip"
    elif not blocked.has_rule:
        found.reason, found.way_out = "no rule takes this operator", "write one, and pass it with --rules"
        found.starter_rule = _starter_rule(sweep, node)
    elif any(map(sweep.registry.was_given, sweep.registry.rules_for(blocked.operator))):
        found.way_out = "mend your rule. A parameter with neither an annotation nor a default takes a tensor"
    elif "static" in found.reason:
        found.way_out = "export the model with that size fixed"
    elif "export" not in found.reason and "in the model" not in found.reason:
        found.way_out = "change that in the model, or pass a rule of your own with --rules"
    return found


def _starter_rule(sweep: Sweep, node: ir.Node) -> str:
    """Text from the model enters only as a quoted literal or a plain identifier."""
    call = read_call(node, sweep.registry, sweep.model)
    is_aten = call.operator.startswith("aten::")
    parameters, notes = {}, []
    for position, argument in enumerate(call.arguments):
        known = sweep.values[argument] if isinstance(argument, ir.Value) else argument
        name = "x" if not position else f"input_{position}"
        parameters[name] = _hint(known, constants=is_aten)
        notes.append(f"{name} is {ascii(_described(known))[1:-1]}")
    for name, value in call.attributes.items():
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name not in (*parameters, "op"):
            parameters[name] = _hint(value, constants=True)
            notes.append(f"{name} is {'a tensor' if parameters[name] == 'Tensor' else ascii(value)[:60]}")
        else:
            parameters["**others"] = "object"
    names = sorted(parameters, key=lambda name: name.startswith("*"))
    function = re.sub(r"\W+", "_", call.operator.rpartition("::")[2], flags=re.ASCII).strip("_").lower()
    function = function if function.isidentifier() and not keyword.iskeyword(function) else f"rule_{function}"
    decorator = "aten" if is_aten else "node"
    results = "the result" if len(node.outputs) == 1 else f"{len(node.outputs)} results"
    function += "_rule" * (function in ("aten", "node", "reference"))
    return "\n".join(
        [
            f"from rewriter import Op, Tensor, {decorator}",
            "",
            f"def reference({', '.join(names)}):",
            "    ...  # what the operator means, in NumPy",
            "",
            f"@{decorator}({call.operator.removeprefix('aten::')!a}, reference=reference)",
            f"def {function}({', '.join(['op: Op', *(f'{name}: {parameters[name]}' for name in names)])}):",
            *([f"    # Here, {', '.join(notes)}."] if notes else []),
            f"    ...  # return {results}, built with op.Add(x, 1) and the like",
        ]
    )


def _hint(known: Any, constants: bool) -> str:
    if isinstance(known, Value) and constants and known.array is not None and known.array.ndim < 2:
        exact = known.array.dtype.name in ("bool", "int64") or (
            known.array.dtype.name == "float64" and not known.array.ndim
        )
        known = known.array.tolist() if exact else known
    if isinstance(known, list):
        return f"list[{_hint(known[0], constants) if known else 'int'}]"
    if known is None:
        return "Tensor | None"
    return type(known).__name__ if isinstance(known, bool | int | float | str) else "Tensor"
