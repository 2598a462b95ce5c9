"""Asks the runtime. It owns the worker, the budget and the memo, and is the only code that calls the runtime.

The budget counts work, never time, so a slow machine asks the same questions and gives the same bytes. The clock only
finds hangs. No question is put to the runtime twice.
"""

import functools
import hashlib
import itertools
import math
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import limits
from ..check import allowances
from ..check.outputs import OutputJudge, no_spread
from ..check.whole_model import Outputs, WholeModel
from ..check.yardstick import Run, Yardstick
from ..graph.draft import Draft
from ..graph.target import Runtime
from ..options import Options
from ..record import Comparison
from ..runtimes.adapters import narrows
from ..runtimes.failures import CannotLoad, Crashed, Stalled, TooSlow
from .answers import OUT_OF_BUDGET, Answer, Fault, FellBack, Refused, Right, Unknown, Wrong
from .comparing import Comparer, where_it_counts
from .probes import Probe, merged, prefix_of
from .start import Started
from .tally import Tally, runs_of

_HANG_SECONDS, _NODES_A_SECOND, _BYTES_A_SECOND = 12, 25, 1e6  # a runtime that takes longer over a model hangs
_PROCESSES, _PROCESSES_IF_ERRATIC = 2, 6  # that must agree on a whole model
_MERGED_PROBES, _MERGED_NODES, _MERGED_BYTES = 48, 128, 2**25  # more nodes would make each hang a longer wait
# Work is counted in about the seconds that it takes on one core.
_NODES_A_UNIT, _BYTES_A_UNIT = 5000, 1e8
_SLOWEST = 3  # times as long for a slow converter, whose effort is mostly its start
_TIMES_THE_STATED = 5  # of a runtime's effort for each node
_TIMES_THE_RIGHT_ONE = 4  # once a file was right, another form of it that takes this much longer hangs
_MOST_HANGS = 4  # that the budget pays for
_STALL = 2.5  # what a hang costs that the adapter ended itself
_LARGEST = {"float16": 65504.0}
_NOTHING_TO_COMPARE = Unknown("nothing says what the original gives")


def work_of(nodes: int, size: int) -> float:
    return nodes / _NODES_A_UNIT + size / _BYTES_A_UNIT


class Oracle:
    def __init__(self, started: Started, folder: Path, options: Options, model_work: float) -> None:
        assert started.runtime and started.worker
        self.runtime, self.name, self._worker = started.runtime, started.name, started.worker
        self._patience, self._options, self._file = started.patience, options, folder / "probe.onnx"
        against = f"the original, when run in {self.name}"
        self._compare = Comparer(against, narrows(self.runtime, self._worker.versions[0]))
        self._budget = self._left = limits.SEARCH_WORK + limits.SEARCH_PASSES * model_work
        self._memo: dict[Hashable, Answer] = {}
        self._processes, self._has_probed = _PROCESSES, False
        self._seconds_a_node = math.inf  # that the first right file took, with all its inputs
        self._compiles_each_size = self.runtime.compiles_when_run and not started.target.static

    # The budget and the memo

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def spend(self, work: float) -> None:
        self._left -= work

    def _spend_on_loading(self, nodes: int, size: int) -> None:
        compiling = 0 if self.runtime.compiles_when_run else nodes * self.runtime.effort_per_node
        self.spend(self.runtime.effort + compiling + work_of(nodes, size))

    def _spend_on_running(self, nodes: int) -> None:
        if self.runtime.compiles_when_run:
            self.spend(nodes * self.runtime.effort_per_node)

    def reserve(self, share: float) -> None:
        """Leaves at least this share of the budget, for questions that must not go unasked."""
        self._left = max(self._left, share * self._budget)

    def limit(self, work: float) -> None:
        self._left = min(self._left, work)

    def recall(self, key: Hashable) -> Answer | None:
        """An answer that a step filed under a key of its own, which spares it making the probe again."""
        return self._memo.get(key)

    def remember(self, key: Hashable, answer: Answer) -> None:
        if answer is not OUT_OF_BUDGET:
            self._memo[key] = answer

    def close(self) -> None:
        self._worker.end_session()

    # Probes

    def ask(self, probes: Sequence[Probe]) -> list[Answer]:
        """As many as fit go into one call. Where that fails, they are split until the fault has its probe."""
        if self.runtime.precision == "float16" and self.runtime.computes:
            probes = [probe.on_half_inputs() for probe in probes]
        keys = {probe: _key(probe) for probe in probes}
        new = {key: probe for probe, key in keys.items() if key not in self._memo}
        for batch in _batches(list(new.values())):
            for probe, answer in self._together(batch):
                self.remember(keys[probe], answer)
        return [self._memo.get(keys[probe], OUT_OF_BUDGET) for probe in probes]

    def ask_one(self, probe: Probe) -> Answer:
        return self.ask([probe])[0]

    def _together(self, probes: Sequence[Probe]) -> Iterator[tuple[Probe, Answer]]:
        if self.is_spent:
            return
        if len(probes) == 1:
            yield probes[0], self._alone(probes[0])
            return
        results, left_to_cpu = self._call(merged(probes))
        if not isinstance(results, Refused) and not all(re.search(r"p\d+_", it) for it in left_to_cpu):
            results = Refused(" ".join(left_to_cpu))
        if isinstance(results, Refused):
            # Halves would each cost another wait.
            groups = [[probe] for probe in probes] if results.is_a_hang else _split(probes, results.words)
            for group in groups:
                yield from self._together(group)
            return
        for number, probe in enumerate(probes):
            prefix = prefix_of(number)
            own = [
                {name.removeprefix(prefix): it for name, it in got.items() if name.startswith(prefix)}
                for got in results
            ]
            answer = self._judged(probe, own, [name for name in left_to_cpu if prefix in name])
            if isinstance(answer, Wrong):  # a neighbour may have spoiled its memory
                yield from self._together([probe])
            else:
                yield probe, answer

    def _alone(self, probe: Probe) -> Answer:
        results, left_to_cpu = self._call(probe, is_alone=True)
        if not isinstance(results, Refused):
            return self._judged(probe, results, left_to_cpu)
        if probe.inner_integers:
            return self._alone(probe.through_floats())
        if probe.is_compared and probe.wanted[results.feed] is None:
            return _NOTHING_TO_COMPARE  # these inputs may not suit it, as in a branch that they do not take
        return results

    def _call(self, probe: Probe, is_alone: bool = False) -> tuple[list[Outputs] | Refused, list[str]]:
        self._file.write_bytes(probe.content)
        nodes = len(probe.model.graph.node)
        self._spend_on_loading(nodes, len(probe.content))
        is_fresh = not (self._has_probed and self._worker.in_session)
        seconds, results = self._seconds_for(nodes, len(probe.content)), list[Outputs]()
        try:
            if is_fresh:
                self._worker.begin_session(scramble=True)
            self._has_probed = True
            self._worker.load(self._file, seconds)
            left_to_cpu = self._left_to_cpu(seconds)
            if not probe.is_run or (is_alone and left_to_cpu and self._options.no_fallback):
                return [], left_to_cpu
            self._spend_on_running(nodes)
            for feed in probe.feeds:
                results.append(self._run(feed, probe.outputs, seconds))
            return results, left_to_cpu
        except CannotLoad as error:
            if isinstance(error, Crashed) and not is_fresh:  # an earlier model may have spoiled its memory
                return self._call(probe, is_alone)
            return self._refused(error, self._file, len(results), seconds / self._patience), []

    def _judged(self, probe: Probe, results: Sequence[Outputs], left_to_cpu: Sequence[str]) -> Answer:
        if left_to_cpu and self._options.no_fallback:  # the names in a probe would say nothing to the user
            return _ruled_out([re.sub(r".*\((\w+)\)$", r"\1", it) for it in left_to_cpu])
        if probe.is_compared and self.runtime.computes:
            if not any(probe.wanted):
                return _NOTHING_TO_COMPARE
            policy = allowances.for_gross_faults if probe.is_hard else allowances.for_a_probe
            judge = self._judge(OutputJudge(self._options, dict.fromkeys(probe.outputs, probe.ancestry)), policy)
            for number, (feed, got, want) in enumerate(zip(probe.feeds, results, probe.wanted)):
                found = self._compared_alone(probe, feed, got, want or {}, judge)
                if found and found[-1].problem:
                    return Wrong(found[-1].problem, found[-1], number)
        return FellBack(nodes=left_to_cpu) if left_to_cpu else Right()

    def _compared_alone(
        self, probe: Probe, feed: dict[str, Any], got: Outputs, want: Outputs, judge: OutputJudge
    ) -> list[Comparison]:
        largest = _LARGEST.get(self.runtime.precision, np.inf)
        if probe.is_hard or largest < np.inf:  # a mask of -3e38 is no fault of the node that adds it
            got = {name: where_it_counts(got[name], array, largest) for name, array in want.items()}
        if not probe.is_hard:
            spread = functools.partial(WholeModel(probe.content, {}).spread, feed, probe.ancestry.is_quantised)
            return self._compare(got, want, judge, functools.cache(spread))
        return self._compare(got, want, judge, no_spread)

    # The whole model

    def ask_whole(self, file: Path, draft: Draft, yardstick: Yardstick, is_final: bool = True) -> Answer:
        """A runtime that reads stray memory is right in some processes only, so a final answer needs several."""
        with file.open("rb") as stream:
            key = hashlib.file_digest(stream, "sha256").digest()
        if key not in self._memo:
            self._memo[key] = self._first_answer(file, draft, yardstick)
        first = self._memo[key]
        if not isinstance(first, Right) or not (is_final or self._processes == _PROCESSES_IF_ERRATIC):
            return first
        if (key, "final") not in self._memo:
            self._memo[key, "final"] = self._fault_in_other_processes(file, draft, yardstick) or first
        return self._memo[key, "final"]

    def ask_placement(self, file: Path, draft: Draft) -> Refused | Sequence[str]:
        """The nodes that are left to the CPU. Nothing is run, so this is no verdict."""
        self._spend_on_loading(len(draft.skeleton.graph.node), draft.nbytes)
        seconds, self._has_probed = self._seconds_for_whole(draft), False
        try:
            self._worker.begin_session()
            self._worker.load(file, seconds)
            return self._left_to_cpu(seconds)
        except CannotLoad as error:
            return self._refused(error, file, 0)

    def _first_answer(self, file: Path, draft: Draft, yardstick: Yardstick) -> Answer:
        began = time.monotonic()
        answer = self._in_a_fresh_process(file, draft, yardstick, runs_of(yardstick), 0)
        if isinstance(answer, Right) and self._seconds_a_node == math.inf:
            self._seconds_a_node = (time.monotonic() - began) / max(len(draft.skeleton.graph.node), 1)
        return answer

    def _fault_in_other_processes(self, file: Path, draft: Draft, yardstick: Yardstick) -> Fault | None:
        # Whether more inputs cost little, once it is loaded.
        is_cheap = self.runtime.load is not None and self.runtime.computes and not self._compiles_each_size
        runs = runs_of(yardstick)[: None if is_cheap else 1]
        for turn in range(1, self._processes):
            again = self._in_a_fresh_process(file, draft, yardstick, runs, turn)
            if isinstance(again, Refused | Wrong):
                self._processes = _PROCESSES_IF_ERRATIC
                return replace(again, words=f"in some runs only, {again.words}")
        return None

    def _in_a_fresh_process(
        self, file: Path, draft: Draft, yardstick: Yardstick, runs: Sequence[Run], turn: int
    ) -> Answer:
        nodes, converted = len(draft.skeleton.graph.node), None
        self.spend(self.runtime.effort)  # for the new process
        self._spend_on_loading(nodes, draft.nbytes)
        self._options.progress(f"running in {self.name}", 0, 1)
        seconds, self._has_probed = self._seconds_for_whole(draft), False
        names = [info.name for info in draft.skeleton.graph.output]
        tally, form = Tally(yardstick, self._judge(yardstick.judge, allowances.in_a_runtime), self._compare), None
        try:
            self._worker.begin_session(scramble=turn % 2 == 1)
            self._worker.load(file, seconds)
            left_to_cpu = self._left_to_cpu(seconds)
            if left_to_cpu and self._options.no_fallback:
                return _ruled_out(left_to_cpu)
            self._spend_on_running(nodes * (len(runs) if self._compiles_each_size else 1))
            is_kept = turn == 0 and self._options.converted
            if runs and (runs[0].opening or is_kept):  # the file itself has to run too, and some convert only then
                self._run(runs[0].sample.inputs, names, seconds)
            if is_kept:
                converted = self._worker.converted(self._file.with_name(f"converted{len(self._memo)}"), seconds)
        except CannotLoad as error:
            return self._refused(error, file, 0)
        for number, run in enumerate(runs):
            try:
                opened = run.opening.of_file(file) if run.opening and run.opening.form != form else None
            except CannotLoad as error:
                return Unknown(str(error))
            try:
                if not self._worker.in_session:  # some runtimes refuse a small image by aborting
                    self._worker.begin_session()
                    self._worker.load(file, seconds)
                if opened:
                    self._worker.load(opened, seconds)
                    form = run.opening.form
                outputs = list(dict.fromkeys((*names, *map(run.opening.output_for, run.opening.shown))))
                got = self._run(run.feeds, outputs if run.opening.shown else names, seconds)
            except CannotLoad as error:
                if isinstance(error, TooSlow) or not tally.may_refuse(run):
                    return self._refused(error, file, number)
                form = form if self._worker.in_session else None
                continue
            if wrong := tally.add(run, got, number):
                return wrong
        if not runs or (self.runtime.computes and not tally.has_compared):
            return _NOTHING_TO_COMPARE
        if left_to_cpu:
            return FellBack(tally.comparisons, list(tally.used), converted, left_to_cpu)
        return Right(tally.comparisons, list(tally.used), converted)

    # One call

    def _run(self, feed: dict[str, Any], names: Sequence[str], seconds: float) -> Outputs:
        results = self._worker.run(feed, names, seconds)
        if self.runtime.computes and len(results) != len(names):
            raise CannotLoad(f"it gives {len(results)} of the {len(names)} outputs, as if the rest were constant")
        if missing := [name for name, result in zip(names, results) if result is None]:
            raise CannotLoad(f"it gives nothing for the output {missing[0]}")
        return dict(zip(names, results))

    def _left_to_cpu(self, seconds: float) -> list[str]:
        return self._worker.fell_back(seconds) if self.runtime.fell_back else []

    def _refused(self, error: CannotLoad, file: Path, feed: int, wait: float = 0) -> Refused:
        """A large probe was allowed a long `wait`, so the budget pays for fewer of its hangs."""
        if is_a_hang := isinstance(error, TooSlow):
            self.spend(_STALL if isinstance(error, Stalled) else max(self._budget / _MOST_HANGS, wait / 2))
        return Refused(str(error).replace(f"{file.parent}/", ""), feed, is_a_hang)

    def _seconds_for(self, nodes: int, size: int) -> float:
        slowness = min(max(self.runtime.effort / Runtime.effort, 1), _SLOWEST)
        per_node = slowness / _NODES_A_SECOND
        if self.runtime.effort_per_node:  # it states what a node takes
            per_node = max(1 / _NODES_A_SECOND, _TIMES_THE_STATED * self.runtime.effort_per_node)
        seconds = _HANG_SECONDS + nodes * per_node + slowness * size / _BYTES_A_SECOND
        return min(seconds, limits.SECONDS_PER_RUN) * self._patience

    def _seconds_for_whole(self, draft: Draft) -> float:
        nodes = len(draft.skeleton.graph.node)
        by_the_right_one = _HANG_SECONDS * self._patience + _TIMES_THE_RIGHT_ONE * self._seconds_a_node * max(nodes, 1)
        return min(self._seconds_for(nodes, draft.nbytes), by_the_right_one)

    def _judge(self, judge: OutputJudge, policy: Any) -> OutputJudge:
        return replace(judge, policy=policy, in_half=self.runtime.precision == "float16")


def _ruled_out(left_to_cpu: Sequence[str]) -> Refused:
    named = ", ".join(list(dict.fromkeys(left_to_cpu))[:20])
    return Refused(f"it leaves to the CPU, which --no-fallback rules out: {named}", ruled_out=left_to_cpu)


def _key(probe: Probe) -> bytes:
    digest = hashlib.sha256(probe.content)
    digest.update(bytes([probe.is_compared, probe.is_run, probe.is_hard]))
    for value in (value for feed in probe.feeds for value in feed.values()):
        for array in map(np.asarray, value if isinstance(value, list) else [value]):
            digest.update(repr(array.shape).encode())
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.digest()


def _batches(probes: Sequence[Probe]) -> Iterator[list[Probe]]:
    """Only probes with the same opsets can share a model. One with subgraphs or functions goes alone."""

    def header(probe: Probe) -> object:
        nodes = probe.model.graph.node
        if probe.model.functions or any(it.HasField("g") for node in nodes for it in node.attribute):
            return probe
        return probe.model.ir_version, *((it.domain, it.version) for it in probe.model.opset_import)

    groups: dict[object, list[Probe]] = {}
    for probe in probes:
        groups.setdefault(header(probe), []).append(probe)
    for group in groups.values():
        sizes = itertools.accumulate(len(probe.content) for probe in group)
        counts = itertools.accumulate(len(probe.model.graph.node) for probe in group)
        places = [
            (position // _MERGED_PROBES, nodes // _MERGED_NODES, size // _MERGED_BYTES)
            for position, (nodes, size) in enumerate(zip(counts, sizes))
        ]
        for _, batch in itertools.groupby(zip(places, group), key=lambda pair: pair[0]):
            yield [probe for _, probe in batch]


def _split(probes: Sequence[Probe], words: str) -> list[Sequence[Probe]]:
    """The probes that the runtime's words point to, apart from the others. Failing that, two halves."""
    said = set(re.findall(r"[A-Za-z][A-Za-z0-9]*", words))
    by_name = [probe for number, probe in enumerate(probes) if prefix_of(number) in words]
    by_operator = [probe for probe in probes if probe.model.graph.node[-1].op_type in said]
    for named in (by_name, by_operator):
        if 0 < len(named) < len(probes):
            return [named, [probe for probe in probes if probe not in named]]
    return [probes[: len(probes) // 2], probes[len(probes) // 2 :]]
