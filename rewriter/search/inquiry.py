"""The search for a plan whose result is right in the target's runtime.

The whole model is tried first, and if it is right, nothing is touched. Otherwise each step learns something that the
runtime fails on, and asks for another attempt that avoids it. The steps are written as a generator, which yields a plan
and receives its attempt, so that the pipeline keeps the loop.
"""

import functools
import re
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from .. import limits
from ..check.file_check import comparable_file
from ..check.hazards import downstream_of_chance
from ..check.outputs import is_decided_by_rounding, judge_for
from ..check.whole_model import WholeModel
from ..files.samples import Sample
from ..graph.kinds import Kind, kind_of_node
from ..graph.nodes import Node, declared_dim
from ..graph.traversal import all_nodes
from ..opsets.versions import OLDEST_OPSET, WELL_TRODDEN_OPSETS, oldest_ir_version
from ..options import Options
from ..passes.plan import Plan
from ..passes.records import Transformed
from ..record import Comparison
from ..runtimes.failures import CannotLoad, Rejected
from .answer import Answer, Culprit, Failure, Fault
from .bisection import smallest_failure
from .hard import on_hard_values
from .inputs import Feed, feeds_for
from .judge import Judge
from .kinds import Kinds
from .probes import Cutter, Probe
from .rounding import FloatPart
from .start import Started

_SUSPECTS = 8  # the last nodes of a failing part, whose alternatives are tried
_BISECTIONS, _BISECTED_NODES = 16, 6000  # the most of each in one search; a bisection costs some twenty runs


@dataclass(frozen=True)
class Attempt:
    plan: Plan
    transformed: Transformed
    file: Path | None  # None if nodes are blocked

    @functools.cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.transformed.sweeps[-1], self.transformed.draft.skeleton.producer_name)

    @functools.cached_property
    def kinds(self) -> set[Kind]:
        return set(map(kind_of_node, self.transformed.sweeps[-1].nodes))


@dataclass(frozen=True)
class _Failed:
    feed: Feed
    failure: Failure


def _seconds_for(attempt: Attempt) -> float:
    """Small models are quickly decided. From a few MB on, time goes to loading the weights."""
    draft = attempt.transformed.draft
    size = draft.skeleton.ByteSize() + sum(tensor.nbytes for tensor in draft.weights.values())
    return (
        limits.SEARCH_SECONDS
        + min(size / 1e6, 3) * limits.SEARCH_SECONDS_PER_MB
        + size / 1e9 * limits.SEARCH_SECONDS_PER_GB
    )


class Inquiry:
    """`revised` takes each attempt, and gives the plan for another, or None once there is an `answer`."""

    def __init__(self, started: Started, samples: Sequence[Sample], options: Options) -> None:
        self._started, self._samples, self._options = started, samples, options
        self._steps: Generator[Plan, Attempt, None] | None = None
        self._faults: list[tuple[Kind | None, Fault]] = []
        self._comparisons: list[Comparison] = []
        self._notes: list[str] = []
        self._attempts = self._bisections = self._bisected = 0
        self._last: tuple[Transformed | None, _Failed | None] = None, None
        self._precaution: Fault | None = None  # plainer declarations, which did not mend the model by themselves
        self._was_excused = False  # whether the last run of the whole model differed by more than the plain tolerance
        self.answer = started.answer

    @property
    def has_failed(self) -> bool:
        return bool(self.answer and self.answer.culprit)

    def revised(self, attempt: Attempt) -> Plan | None:
        try:
            if self._steps is not None:
                return self._steps.send(attempt)
            self._steps = self._search(attempt)
            return next(self._steps)
        except StopIteration:
            self._steps = None
            return None

    def _search(self, attempt: Attempt) -> Generator[Plan, Attempt, None]:
        runtime, worker = self._started.runtime, self._started.worker
        if attempt.file is None or runtime is None or worker is None:
            return
        self._now, self._runtime = attempt, runtime
        outputs = judge_for(attempt.transformed.first.legalized, self._options, "float32")
        outputs = replace(outputs, tolerance=replace(outputs.tolerance, is_foreign=True))
        self._judge = Judge(runtime, worker, outputs, attempt.file.parent, time.monotonic() + _seconds_for(attempt))
        self._kinds = Kinds(self._judge, self._options.progress)
        self._feeds = feeds_for(attempt.transformed, attempt.file, self._samples, self._options, runtime.image_sides)
        if not self._feeds:
            self.answer = Answer(self._judge.name, "no inputs were found")
            return
        culprit = None
        if failed := self._whole():
            culprit = yield from self._mended(failed)
        if culprit is None and self._precaution and self._now.file and self._may_go_on():
            yield from self._declared_as_in(attempt.plan)
        if culprit is None and self._runtime.computes:
            yield from self._sharpened()
            yield from self._hardened()
        repairs = [fault for kind, fault in self._faults if kind not in self._now.kinds]
        found = self._comparisons, repairs, self._notes, culprit
        self.answer = Answer(self._judge.name, "", True, self._runtime.computes, *found)

    def _adopted(self, plan: Plan) -> Generator[Plan, Attempt, bool]:
        """Goes on with this plan, unless it leaves nodes blocked."""
        self._attempts += 1
        before, self._now = self._now.plan, (yield plan)
        if self._now.file is None:
            self._now = yield before
            return False
        return True

    # From the whole model down

    def _mended(self, failed: _Failed) -> Generator[Plan, Attempt, Culprit | None]:
        plan, newest = self._now.plan, self._newest_opset()
        if newest < plan.opset and self._options.keep_opset:
            return Culprit(
                None, Failure(f"it takes no opset above {newest}; drop --keep-opset. {failed.failure.words}")
            )
        if newest < plan.opset and self._options.opset is not None:
            return Culprit(None, Failure(f"it takes no opset above {newest}; pass that. {failed.failure.words}"))
        lowered = replace(plan.lowered(newest), newest_opset=newest)
        if newest < plan.opset or not self._takes(plan.opset, self._now.transformed.draft.skeleton.ir_version):
            self._now = yield lowered
            if self._now.file is None:
                return None  # the nodes that are blocked at that opset say why
            self._faults.append(
                (None, Fault("the opset and IR version", failed.failure, remedy=f"opset {lowered.opset}"))
            )
        else:
            self._now = replace(self._now, plan=replace(plan, newest_opset=newest))
        culprit = yield from self._mended_at_this_opset()
        best, faults = self._now.plan, list(self._faults)
        for opset in WELL_TRODDEN_OPSETS if culprit and not (self._options.opset or self._options.keep_opset) else ():
            older = replace(
                best.lowered(opset), newest_opset=opset, target=replace(best.target, faults={}, culprits=frozenset())
            )
            if opset < best.opset and self._may_go_on() and culprit and (yield from self._adopted(older)):
                self._kinds = Kinds(self._judge, self._options.progress)
                self._faults = [(None, Fault("the opset", culprit.failure, remedy=f"opset {opset}"))]
                if (yield from self._mended_at_this_opset()) is None:
                    return None
        if self._now.plan.opset != best.opset:
            self._now, self._faults = (yield best), faults
        if culprit and culprit.node is None:  # no part was found, so a kind that failed alone is the best guess
            nodes = self._now.transformed.sweeps[-1].nodes
            culprit = replace(culprit, node=next((it for it in nodes if kind_of_node(it) in best.target.faults), None))
        if culprit and not self._may_go_on():
            self._notes.append("the search reached its limit of attempts or time")
        return culprit and replace(culprit, static_helps=self._is_right_if_static(culprit))

    def _mended_at_this_opset(self) -> Generator[Plan, Attempt, Culprit | None]:
        """Where each kind alone is right and the whole is not, the nodes of the smallest failing part take turns."""
        found = yield from self._stuck_at()
        while found:
            (part, culprit), plan, faults = found, self._now.plan, list(self._faults)
            self._kinds.suspects.update(it.source for it in part[-1:])
            suspects = dict.fromkeys(it for it in map(kind_of_node, part[::-1]) if it not in plan.target.culprits)
            for kind in list(suspects)[:_SUSPECTS]:
                if self._bisections >= _BISECTIONS or self._bisected >= _BISECTED_NODES or not self._may_go_on():
                    return culprit
                if (yield from self._avoiding({kind: culprit.failure}, frozenset(plan.target.faults.keys() & {kind}))):
                    found = yield from self._stuck_at()
                    if found is None or self._place(found[1]) > self._place(culprit):
                        break
                self._now, self._faults = (yield plan), list(faults)
            else:
                return culprit
        return None

    def _stuck_at(self) -> Generator[Plan, Attempt, tuple[list[Node], Culprit] | None]:
        """Replaces each kind that fails alone. If the whole then still fails, gives the smallest part that does."""
        failed = self._whole()
        while failed:
            known = self._now.cutter.fed(failed.feed.arrays)
            unsettled = self._now.kinds - self._now.plan.target.faults.keys()
            if self._may_go_on() and (
                new := self._kinds.try_new(self._now.cutter, known, failed.feed.sample.name, unsettled)
            ):
                yield from self._avoiding(new)
                continue
            before, failed = failed, self._whole()
            if failed is None or (failed.feed is before.feed and (yield from self._redeclared(failed))):
                break
            if (failed := self._whole()) and failed.feed is before.feed:
                if self._may_go_on() and (new := self._kinds.doubtful_among(unsettled)):
                    yield from self._avoiding(new)
                    continue
                self._bisections, self._bisected = self._bisections + 1, self._bisected + len(self._now.cutter.nodes)
                cutter = self._now.cutter
                return smallest_failure(self._judge, cutter, cutter.fed(failed.feed.arrays), failed.failure)
        return None

    def _place(self, culprit: Culprit) -> int:
        """How far into the original a culprit lies, which shows whether a change got further."""
        nodes = all_nodes(self._now.transformed.first.legalized.model.graph)
        return next((i for i, node in enumerate(nodes) if culprit.node and node is culprit.node.source), -1)

    def _may_go_on(self) -> bool:
        return self._attempts < limits.SEARCH_ATTEMPTS and not self._judge.is_late

    def _avoiding(
        self, failures: Mapping[Kind, Failure], culprits: frozenset[Kind] = frozenset()
    ) -> Generator[Plan, Attempt, bool]:
        """Whether any of these kinds could be replaced."""
        plan, nodes = self._now.plan, self._now.transformed.sweeps[-1].nodes
        for kind, failure in failures.items():
            sources = dict.fromkeys(
                it.source for it in nodes if it.op_type == kind.op_type and kind_of_node(it) == kind
            )
            self._faults.append((kind, Fault(kind.op_type, failure, list(sources))))
        faults = {kind: f"{self._judge.name} fails on it: {it.words}" for kind, it in failures.items()}
        before = self._now.kinds
        target = replace(plan.target, faults={**plan.target.faults, **faults}, culprits=plan.target.culprits | culprits)
        yield from self._adopted(replace(plan, target=target))
        return self._now.kinds != before

    def _sharpened(self) -> Generator[Plan, Attempt, None]:
        """If rounding had to excuse a difference, the nodes that add to it are replaced, if that works."""
        if not (self._judge.outputs.is_quantised and self._was_excused):
            return

        def float_part() -> FloatPart:
            return FloatPart(self._judge, self._now.cutter, self._now.cutter.fed(self._feeds[0].arrays))

        if not (difference := (floats := float_part()).difference()):
            return
        part, culprit = floats.smallest(difference)
        right, faults, comparisons, notes = self._now.plan, list(self._faults), self._comparisons, self._notes
        for kind in list(dict.fromkeys(map(kind_of_node, part[::-1])))[:_SUSPECTS]:
            if not self._may_go_on():
                break
            is_exact = (yield from self._avoiding({kind: culprit.failure})) and not float_part().difference()
            if is_exact and (yield from self._mended_at_this_opset()) is None:
                return
            self._now, self._faults, self._comparisons, self._notes = (yield right), list(faults), comparisons, notes
        self._notes.append(f"{self._judge.name} passed, but is inexact between two roundings: {culprit.failure.words}")

    def _hardened(self) -> Generator[Plan, Attempt, None]:
        """A kind that is wrong on hard values is replaced if the model stays right. Otherwise the user is told."""
        tried: set[Kind] = set()
        right, faults, comparisons = self._now.plan, list(self._faults), self._comparisons
        first: dict[Kind, Failure] = {}
        while self._may_go_on():
            known = self._now.cutter.fed(self._feeds[0].arrays)
            if not (new := on_hard_values(self._judge, self._now.cutter, known, tried)):
                break
            first = first or new
            if (yield from self._avoiding(new)) and (yield from self._mended_at_this_opset()):
                self._now, self._faults, self._comparisons = (yield right), faults, comparisons
                break
        for kind in first.keys() & self._now.kinds:
            self._notes.append(f"{self._judge.name} passed, but its {kind.op_type} is wrong {first[kind].words}")
        self._notes.sort()

    # The file's form

    def _newest_opset(self) -> int:
        newest = self._now.plan.newest_opset
        return next(filter(self._takes, range(newest, OLDEST_OPSET - 1, -1)), newest)

    def _takes(self, opset: int, ir_version: int | None = None) -> bool:
        """With a Reshape, whose definition changes often: ONNX Runtime 1.15 claims opset 19, but lacks its kernels."""
        x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 2, 2, 2]) for name in "xy")
        nodes = [onnx.helper.make_node("Relu", ["x"], ["t"]), onnx.helper.make_node("Reshape", ["t", "shape"], ["y"])]
        shape = onnx.numpy_helper.from_array(np.array([1, 2, 2, 2]), "shape")
        graph = onnx.helper.make_graph(nodes, "opset", [x], [y], [shape])
        imports = [onnx.helper.make_opsetid("", opset)]
        model = onnx.helper.make_model(
            graph, opset_imports=imports, ir_version=ir_version or oldest_ir_version(imports)
        )
        return self._judge.probe(Probe(model, {"x": np.ones((1, 2, 2, 2), np.float32)})) is None

    def _redeclared(self, failed: _Failed) -> Generator[Plan, Attempt, bool]:
        """Whether the model is right once its shapes are declared more plainly, or its functions inlined."""
        plan = self._now.plan
        apart, shared = self._axis_names(shared=False), self._axis_names(shared=True)
        if not apart and not self._now.transformed.draft.skeleton.functions:
            return False
        for names in (apart, shared)[plan.axis_names is not None : 1 + (apart != shared)]:
            yield from self._adopted(replace(plan, axis_names=names, target=replace(plan.target, functions=False)))
            if plan.axis_names is None and names is apart:
                remedy = "a name for each dynamic axis of an input, and no symbolic shapes inside"
                self._precaution = Fault("the declared shapes", failed.failure, remedy=remedy)
                self._faults.append((None, self._precaution))
            if self._whole() is None:
                self._precaution = None if plan.axis_names is None else self._precaution
                return True
        if self._now.plan.axis_names != apart:
            yield from self._adopted(replace(self._now.plan, axis_names=apart))
        return False

    def _declared_as_in(self, first: Plan) -> Generator[Plan, Attempt, None]:
        """Gives the model its own declarations back, if the other repairs are enough."""
        right, comparisons, notes = self._now.plan, self._comparisons, self._notes
        target = replace(right.target, functions=first.target.functions)
        if not (yield from self._adopted(replace(right, axis_names=first.axis_names, target=target))):
            return
        if self._whole() is None:
            self._faults = [(kind, fault) for kind, fault in self._faults if fault is not self._precaution]
        else:
            self._now, self._comparisons, self._notes = (yield right), comparisons, notes

    def _axis_names(self, shared: bool) -> dict[tuple[str, int], str]:
        """The user's names stay if they are plain and true. If `shared`, axes that were always equal get one name."""
        names: dict[tuple[str, int], str] = {}
        taken: dict[object, object] = {}
        for number, value in enumerate(self._now.transformed.first.legalized.model.graph.inputs):
            for axis, dim in enumerate(map(declared_dim, value.shape or ())):
                if isinstance(dim, int) or value.name not in self._feeds[0].arrays:
                    continue
                sizes = tuple(np.shape(feed.arrays[value.name])[axis] for feed in self._feeds)
                name = re.sub(r"\W+", "_", f"{dim}", flags=re.ASCII)
                if dim is None or not name.isidentifier() or taken.setdefault(name, sizes) != sizes:
                    name = f"size{number}_{axis}"
                names[value.name, axis] = str(taken.setdefault(sizes, name)) if shared else name
        return names

    def _is_right_if_static(self, culprit: Culprit) -> bool:
        if culprit.model is None or not culprit.inputs:
            return False
        model = onnx.ModelProto()
        model.CopyFrom(culprit.model)
        dims = [
            pair
            for it in model.graph.input
            if it.name in culprit.inputs
            for pair in zip(it.type.tensor_type.shape.dim, np.shape(culprit.inputs[it.name]))
        ]
        is_dynamic = any(dim.dim_param for dim, _ in dims)
        for dim, size in dims:
            dim.dim_value = size
        return is_dynamic and self._judge.probe(Probe(model, dict(culprit.inputs))) is None

    # The whole model

    def _whole(self) -> _Failed | None:
        """The first failure of the file as it is now. The answer is kept for as long as the file stays the same."""
        if self._last[0] is not self._now.transformed:
            self._last = self._now.transformed, self._run_whole()
        return self._last[1]

    def _run_whole(self) -> _Failed | None:
        transformed, file = self._now.transformed, self._now.file
        assert file
        self._options.progress(f"running in {self._runtime.name}", 0, 1)
        self._judge.worker.renew()
        names, draws = [info.name for info in transformed.draft.skeleton.graph.output], self._feeds[0].draws
        if draws and isinstance(failure := self._judge.run(file, self._feeds[0].sample.inputs, names, True), Failure):
            return _Failed(self._feeds[0], failure)
        file = comparable_file(file, draws)
        random = downstream_of_chance(transformed.first.legalized, draws)
        reference, self._comparisons, self._notes = WholeModel(file, transformed.draft.weights), [], []
        for feed in self._feeds:
            got = self._judge.run(file, feed.arrays, names, True)
            if isinstance(got, Failure) and feed.may_be_refused:
                self._notes.append(f"{self._judge.name} refuses the small sizes of {feed.sample.name}")
            elif isinstance(got, Failure):
                return _Failed(feed, got)
            if isinstance(got, Failure) or not got:
                continue
            spread = functools.cache(functools.partial(reference.spread, feed.arrays, self._judge.outputs.is_quantised))
            try:
                want = reference.run(feed.arrays)
            except (CannotLoad, Rejected):
                want, spread = feed.sample.expected, functools.cache(lambda: dict.fromkeys(names, 0.0))
            found = self._judge.compare(got, {name: it for name, it in want.items() if name not in random}, spread)
            self._was_excused = spread.cache_info().misses > 0 or (self._was_excused and feed is not self._feeds[0])
            if not isinstance(found, Failure):
                self._comparisons += found
            elif (
                feed.is_given
                or not self._comparisons
                or not (found.difference and is_decided_by_rounding(found.difference, spread))
            ):
                return _Failed(feed, found)
        return None
