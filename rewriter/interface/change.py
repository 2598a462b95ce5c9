"""The changes in their order: the cut, then the batch, the layouts and the types. Each is held to the one before."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..attempts import Attempts
from ..authoring.registry import Registry
from ..check.findings import Checked, Different
from ..errors import CheckError, InputError, UnsupportedError
from ..files.loading import Source, with_model
from ..files.samples import Sample, cast_input, read_samples
from ..graph.draft import draft_of
from ..graph.nodes import DType
from ..graph.retyping import has_type, widened, without_idle_casts
from ..graph.target import Target
from ..graph.traversal import all_nodes, label
from ..options import Options
from ..passes.fixed_inputs import fix_inputs
from ..passes.plan import Plan
from ..passes.prepare import prepare
from ..passes.transform import inline_all
from ..record import Blocker, Comparison, Report
from ..report.text import table
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.kernels import is_plugin
from ..search.candidate import Attempt
from . import batch, cutting, element_types, layouts
from .conversion import Conversion
from .editing import Editor, by_name, fits
from .padding import pad_output
from .verify import Runner, check_conversion, check_cut

_HALVES = {"float16": ir.DataType.FLOAT16, "bfloat16": ir.DataType.BFLOAT16}


def change_interface(
    source: Source, target: Target, registry: Registry, options: Options, report: Report, will_run: bool
) -> tuple[Source, list[Sample]]:
    """The model as the flags want it, and the user's samples for it. `source` has been prepared."""
    change = _Change(source, registry, options, report)
    if options.start_at or options.end_at:
        change.cut()
    forbidden = [_HALVES[name] for name in _HALVES if name in target.without_types]
    change.convert([half for half in forbidden if _can_widen(change.source.model, half)])
    samples = change.samples() if not options.no_check or options.static or options.pin else []
    if will_run:
        change.check(samples)
    if options.static or target.static:
        samples = change.pad_outputs(samples)
    return change.source, samples


def tensor_listing(source: Source, registry: Registry, options: Options) -> list[str]:
    prepare(source.model)
    editor = _Change(source, registry, options, Report()).editor(source)
    return list(table([("tensor", "type", "from"), *cutting.tensor_rows(editor)]))


class _Change:
    """`source` is the model so far. `_whole` and `_part` are the model before and after the cut."""

    def __init__(self, source: Source, registry: Registry, options: Options, report: Report) -> None:
        self._registry, self._options, self._report = registry, options, report
        self.source = self._original = self._whole = self._part = source
        self._conversion = Conversion()

    def editor(self, source: Source) -> Editor:
        attempt = self._attempt(source)
        return Editor(attempt.source.model.clone(), attempt.transformed.first.legalized)

    def _attempt(self, source: Source) -> Attempt:
        plain = Options(rules=self._options.rules, skip=self._options.skip)
        plan = Plan.first(source.model, self._registry, self._registry.target("onnxruntime"), plain)
        attempts = Attempts(source, None, None, plain)
        attempt = attempts.of(plan)
        self._report.note(*attempts.notes)
        return attempt

    def _runner(self, source: Source) -> Runner:
        """With the inputs that the user pins, since the model may take no other value there."""
        names = by_name(source.model.graph.inputs).keys() - self._conversion.orders.keys()
        if pin := {name: value for name, value in self._options.pin.items() if name in names}:
            model = source.model.clone()
            if self._conversion.batch:
                batch.resize_axes(
                    model.graph, {it: self._conversion.batch[it] for it in pin if it in self._conversion.batch}, 1
                )
            source = replace(source, model=model, pinned=fix_inputs(model, Options(pin=pin), []).pinned)
        return Runner(self._attempt(source), self._options)

    # The changes

    def cut(self) -> None:
        options, model = self._options, self.source.model.clone()
        starts = cutting.tensors_named("--start-at", options.start_at, model.graph)
        ends = cutting.tensors_named("--end-at", options.end_at, model.graph) or list(model.graph.outputs)
        names = list(by_name(ends))
        cutting.set_outputs(model.graph, list(dict.fromkeys((*ends, *filter(ir.Value.producer, starts)))))
        prepare(model)
        shown = _showing(self.source.proto, list(by_name(model.graph.outputs)))
        self._whole = replace(self.source, model=model, proto=shown, is_loadable=False)
        editor = self.editor(self._whole)
        self._report.interface += cutting.cut(editor, options.start_at, names)
        self.source = self._part = with_model(self.source, editor.model)

    def convert(self, forbidden: Sequence[ir.DataType]) -> None:
        options, done = self._options, self._report.interface
        axes: dict[str, int] = {}
        if options.dynamic_batch or options.batch_axis:
            axes = self._free_batch()
            done.append(f"the batch is dynamic: {', '.join(f'axis {axis} of {name}' for name, axis in axes.items())}")
        orders = {}
        for name in (*options.channels_first, *options.channels_last):
            editor, is_first = self.editor(self.source), name in options.channels_first
            orders[name] = layouts.relaid(editor, name, is_first)
            self._adopt(editor)
            done.append(f"{name} has its channels {'first' if is_first else 'last'}")
        types = self._retype(forbidden) if forbidden or options.io_type else {}
        self._conversion = Conversion(types, orders, axes)

    def _adopt(self, editor: Editor) -> None:
        editor.drop_unread()
        prepare(editor.model)
        self.source = with_model(self.source, editor.model)

    def _free_batch(self) -> dict[str, int]:
        model = self.source.model.clone()
        axes = batch.batch_axes(model.graph, self._options.batch_axis)
        batch.resize_axes(model.graph, axes, 1)
        inline_all(model)
        editor = self.editor(replace(self.source, model=model))
        try:
            axes = batch.free_batch(editor, axes)
        except batch.CannotBatch as refusal:
            raise self._refused(refusal) from None
        self._adopt(editor)
        return axes

    def _refused(self, refusal: batch.CannotBatch) -> UnsupportedError:
        node, report = refusal.node, self._report
        if is_plugin(node, self.source.model):
            way_out = "rewrite the model without --dynamic-batch first, and pass that flag on the result"
        else:
            way_out = "end the model before that node with --end-at, or run it on one row at a time"
        report.blockers.append(Blocker(label(node), node.op_type, f"--dynamic-batch: {refusal}", way_out))
        report.verdict, report.message = "blocked", f"the batch cannot be freed at the node {label(node)}: {refusal}"
        return UnsupportedError(f"{report.message}. Way out: {way_out}")

    def _retype(self, forbidden: Sequence[ir.DataType]) -> dict[str, tuple[DType, DType]]:
        editor, types = self.editor(self.source), {}
        for name, wanted in self._options.io_type.items():
            old, new = types[name] = element_types.type_of(editor, name), np.dtype(wanted)
            self._report.interface.append(f"{name} is {new.name}" + f" instead of {old.name}" * (old != new))
        if forbidden:
            for name, value in by_name([*editor.graph.inputs, *editor.graph.outputs]).items():
                if value.dtype and value.dtype in forbidden:
                    types.setdefault(name, (value.dtype.numpy(), value.dtype.numpy()))
            editor.declare_types()
            draft = draft_of(editor.model)
            for half in forbidden:
                draft = widened(draft, half)
                self._report.note(f"all that was {half.numpy().name} is computed in float32, from end to end")
            editor = self.editor(replace(self.source, model=without_idle_casts(draft).to_ir()))
        for name, (_, new) in types.items():
            element_types.retype(editor, name, new)
        self._adopt(editor)
        return types

    def pad_outputs(self, samples: list[Sample]) -> list[Sample]:
        outputs = by_name([it for it in self.source.model.graph.outputs if not it.is_graph_input()])
        for name in (it for it in outputs if it in self._options.shape):
            editor = self.editor(self.source)
            padding = pad_output(editor, name, self._options.shape[name])
            self._adopt(editor)
            self._report.interface.append(str(padding))
            for expected in (sample.expected for sample in samples if name in sample.expected):
                expected[name] = padding.of(expected[name])
        return samples

    # The user's samples

    def samples(self) -> list[Sample]:
        """They may fit the new interface, or one before it."""
        options = self._options
        if self.source is self._original:
            return read_samples(options.inputs, options.expected, self.source.model.graph, options.pin)
        stages = list({id(it): it for it in (self.source, self._part, self._original)}.values())
        if options.expected is None and options.end_at:  # a folder's outputs have no names, and are the original's
            stages.reverse()
        misfits = {}
        for stage in stages:
            try:
                samples = read_samples(options.inputs, options.expected, stage.model.graph, options.pin)
            except InputError as misfit:
                misfits[id(stage)] = misfit
                continue
            return [self._converted(sample, stage) for sample in samples]
        raise misfits[id(self.source)]

    def _converted(self, sample: Sample, fitted: Source) -> Sample:
        graph, conversion, known = self.source.model.graph, self._conversion, sample.inputs
        if fitted is self._original and self._options.start_at:
            try:
                known = {**self._runner(self._whole)(known).outputs, **known}
            except (CannotLoad, Rejected) as error:
                raise InputError(f"--inputs are for the part before --start-at, which fails: {error}") from None
        inputs = {}
        for name, value in by_name(graph.inputs).items():
            if name in known:
                inputs[name] = known[name] if fitted is self.source else conversion.in_new_layout(name, known[name])
            if name in known and name in conversion.types and value.dtype:
                inputs[name] = cast_input("--inputs", name, inputs[name], value.dtype.numpy())
            if name in known and fitted is self.source and _is_ambiguous(name, known[name], self._part, conversion):
                self._report.note(f"--inputs: {name} would fit either layout, and was taken to have the new one")
        expected = {}
        for name, value in by_name(graph.outputs).items():
            if (array := sample.expected.get(name)) is not None:
                is_old = fitted is not self.source and any(it in known for it in conversion.orders)
                expected[name] = (
                    conversion.in_new_layout(name, array) if is_old or not fits(np.shape(array), value) else array
                )
            if array is not None and name in conversion.types:
                expected[name] = expected[name].astype(conversion.types[name][1])
        return Sample(sample.name, inputs, expected)

    # The check

    def check(self, samples: Sequence[Sample]) -> None:
        report, options = self._report, self._options
        if self._part is not self._original:
            options.progress("checking the cut", 0, 1)
            found = check_cut(self._runner(self._whole), self._runner(self._part), options)
            self._add(Checked(outputs=found, difference=next((Different(it) for it in found if it.problem), None)))
            if not found:
                report.note("the model does not run as a whole, so its nodes after the cut are taken for the original")
        if self.source is not self._part:
            options.progress("checking the new interface", 0, 1)
            runners = self._runner(self._part), self._runner(self.source)
            given = [replace(it, inputs={k: v for k, v in it.inputs.items() if k not in options.pin}) for it in samples]
            self._add(check_conversion(*runners, self._conversion, given, options))

    def _add(self, checked: Checked) -> None:
        report = self._report
        if checked.difference:
            found: Comparison = checked.difference.comparison
            report.outputs.append(found)
            report.verdict, report.message = (
                "different",
                f"{found.subject} differs from {found.against}: {found.problem}",
            )
            if found.subject.removeprefix("output ") in self._options.io_type:
                report.message += ". Way out: give it an --io-type that holds its values"
            raise CheckError(report.message)
        for comparison in checked.outputs:
            report.keep_worst(comparison)
        report.unchecked += checked.unchecked


def _showing(proto: Callable[[], onnx.ModelProto] | None, names: list[str]) -> Callable[[], onnx.ModelProto] | None:
    """The user's own model, with these tensors among its outputs."""
    if proto is None:
        return None

    def shown() -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(proto())
        listed = {info.name for info in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
        return model

    return shown


def _can_widen(model: ir.Model, half: ir.DataType) -> bool:
    """A foreign node names its types in ways of its own. Such a model gets casts around each node instead."""
    nodes = [node for scope in (model.graph, *model.functions.values()) for node in all_nodes(scope)]
    if any(node.op_type == "BitCast" or is_plugin(node, model) for node in nodes):
        return False
    for value in (*model.graph.inputs, *model.graph.outputs):
        is_plain = isinstance(value.type, ir.TensorType) and not value.is_initializer()
        if value.dtype == half and (not is_plain or (value.is_graph_input() and value.is_graph_output())):
            return False
    return has_type(model, half)


def _is_ambiguous(name: str, array: Any, before: Source, conversion: Conversion) -> bool:
    return name in conversion.orders and fits(np.shape(array), by_name(before.model.graph.inputs)[name])
