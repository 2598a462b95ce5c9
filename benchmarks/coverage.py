"""Scores rewriter, beside torch's default exporter, on samples of torch's OpInfo database.

1. The seed picks float32 samples of each entry, and for each an opset: 11, 13 or 17. Random samples are left out.
2. The TorchScript exporter writes a model of the sample. A file without an ATen node is left out, so the figures cover
   only what that exporter cannot translate.
3. rewriter gets the file and the sample's inputs, never its outputs. The default exporter gets the Python module.
4. Each result runs in ONNX Runtime, against eager PyTorch. Floats must agree within an rtol of 1e-3, and an atol of
   1e-4 times the median magnitude or 1e-4. Singular vectors and eigenvectors are judged by what they rebuild.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import random
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from rewriter import Array, RewriterError, rewrite

OPERATORS = {it.full_name: it for it in op_db if it.supports_dtype(torch.float32, "cpu")}
OPSETS = (11, 13, 17)
MODES = {
    "fallback": torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK,
    "aten": torch.onnx.OperatorExportTypes.ONNX_ATEN,
}
OUTCOMES = ("right", "refused", "unchecked", "does not run", "WRONG", "crashed")
RTOL, ATOL, SECONDS_PER_STEP = 1e-3, 1e-4, 120


def _product(left: Array, values: Array, right: Array) -> Any:
    count = values.shape[-1]
    return (left[..., :count] * values[..., None, :]) @ right[..., :count, :]


# Where the vectors of a result are not unique, these are compared instead: the values, and the matrix they stand for.
DEFINED: dict[str, Callable[..., list[Array]]] = {
    "svd": lambda u, s, v: [s, _product(u, s, v.mT)],
    "linalg.svd": lambda u, s, vh: [s, _product(u, s, vh)],
    "linalg.eigh": lambda w, v: [w, _product(v, w, v.mT)],
}


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""
    opset: int | None = None


class Call(torch.nn.Module):
    """One sample as a model: its tensors are the inputs, and a complex result leaves as pairs of reals."""

    def __init__(self, operator: Any, sample: Any) -> None:
        super().__init__()
        self.operator = operator
        self.leaves, self.layout = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.eval()

    def inputs(self) -> tuple[torch.Tensor, ...]:
        """Fresh copies, as some operators write to their arguments."""
        return tuple(it.clone(memory_format=torch.contiguous_format) for it in self.leaves if torch.is_tensor(it))

    def feeds(self) -> dict[str, Any]:
        return {f"x{i}": it.numpy() for i, it in enumerate(self.inputs())}

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(it) else it for it in self.leaves]
        arguments, keywords = pytree.tree_unflatten(leaves, self.layout)
        results = pytree.tree_leaves(self.operator(*arguments, **keywords))
        return tuple(torch.view_as_real(it.resolve_conj()) if it.is_complex() else it for it in results)

    def expected(self) -> list[Array]:
        return [it.numpy(force=True) for it in self(*self.inputs())]


class NoRandomness(TorchDispatchMode):
    """Raises at an operator that draws random numbers. OpInfo hides the draws from outside by reseeding."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        if not torch.equal(before, torch.get_rng_state()):
            raise ValueError("the result is random")
        return result


@functools.lru_cache(1)
def samples(name: str, seed: int) -> list[Any]:
    """In a seeded order. OpInfo reseeds before each sample, so the seed picks samples and does not change them."""
    found = list(OPERATORS[name].sample_inputs("cpu", torch.float32))
    return random.Random(f"{name} {seed}").sample(found, len(found))


@dataclass(frozen=True)
class Case:
    name: str
    number: int
    seed: int
    mode: str
    dynamic: bool
    give_inputs: bool
    scratch: Path

    @property
    def opset(self) -> int:
        return OPSETS[(random.Random(f"{self.name} {self.seed}").randrange(3) + self.number) % len(OPSETS)]

    @property
    def label(self) -> str:
        return f"{self.name}-{self.number}-opset{self.opset}"

    @property
    def call(self) -> Call:
        return Call(OPERATORS[self.name].op, samples(self.name, self.seed)[self.number])


def export(case: Case) -> str:
    """Writes the file for rewriter to work on. Returns why the sample is left out, or nothing."""
    if case.number >= len(samples(case.name, case.seed)):
        return "no such sample"
    if OPERATORS[case.name].has_nondeterministic_output:
        return "random, uninitialised or not a plain tensor"
    try:
        call = case.call
        feeds = call.feeds()
        with NoRandomness():
            call.expected()
    except Exception:
        return "random, uninitialised or not a plain tensor"
    axes = {name: {i: f"{name}_{i}" for i in range(it.ndim)} for name, it in feeds.items()}
    try:
        torch.onnx.export(
            call,
            call.inputs(),
            case.scratch / "model.onnx",
            dynamo=False,
            opset_version=case.opset,
            operator_export_type=MODES[case.mode],
            input_names=list(feeds),
            dynamic_axes=axes if case.dynamic else None,
        )
    except Exception:
        return "the TorchScript exporter fails"
    graph = onnx.load(case.scratch / "model.onnx").graph
    np.savez(case.scratch / "inputs.npz", **{it.name: feeds[it.name] for it in graph.input if it.name in feeds})
    return "" if any(it.op_type == "ATen" or "aten" in it.domain for it in nodes(graph)) else "no ATen node"


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def with_rewriter(case: Case) -> Verdict:
    inputs = case.scratch / "inputs.npz" if case.give_inputs else None
    try:
        result = rewrite(case.scratch / "model.onnx", case.scratch / "out.onnx", inputs=inputs)
    except RewriterError as error:
        blockers = "; ".join(f"{it.operator}: {it.reason}" for it in error.report.blockers)
        return Verdict("refused", f"exit {error.exit_code}: {blockers or error}")
    verdict = judge(case)
    if verdict.outcome == "right" and result.report.unchecked:
        return Verdict("unchecked", result.report.unchecked[0].reason)
    return verdict


def with_default_exporter(case: Case) -> Verdict:
    call = case.call
    sizes = tuple(dict.fromkeys(range(it.ndim), torch.export.Dim.AUTO) for it in call.inputs())
    try:
        torch.onnx.export(
            call,
            call.inputs(),
            case.scratch / "out.onnx",
            dynamo=True,
            opset_version=case.opset,
            input_names=list(call.feeds()),
            dynamic_shapes=(sizes,) if case.dynamic and sizes else None,
            external_data=False,
        )
    except Exception as error:
        return Verdict("refused", str(error.__cause__ or error))
    return judge(case)


def judge(case: Case) -> Verdict:
    """The written model in ONNX Runtime, against eager PyTorch."""
    path, call = case.scratch / "out.onnx", case.call
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        got = session.run(None, {it.name: call.feeds()[it.name] for it in session.get_inputs()})
    except Exception as error:
        return Verdict("does not run", str(error))
    if problem := difference(case.name, got, call.expected()):
        return Verdict("WRONG", problem)
    return Verdict("right", opset=next(it.version for it in onnx.load(path).opset_import if not it.domain))


def difference(name: str, got: Sequence[Any], want: Sequence[Array]) -> str:
    kinds = [[f"{it.dtype}{list(it.shape)}" if hasattr(it, "dtype") else "list" for it in side] for side in (got, want)]
    if kinds[0] != kinds[1]:
        return f"{', '.join(kinds[0])} for {', '.join(kinds[1])}"
    if name in DEFINED:
        got, want = DEFINED[name](*got), DEFINED[name](*want)
    for place, (ours, theirs) in enumerate(zip(got, want)):
        same = np.asarray(ours == theirs)
        if theirs.dtype.kind == "f":
            finite = np.abs(theirs[np.isfinite(theirs)])
            scale = max(1.0, float(np.median(finite))) if finite.size else 1.0
            same = np.asarray(np.isclose(ours, theirs, RTOL, ATOL * scale, equal_nan=True))
        if not same.all():
            return (
                f"output {place}: {(~same).sum()} of {same.size} differ, first {ours[~same][0]} for {theirs[~same][0]}"
            )
    return ""


class Worker:
    """Runs steps in a silent child process, which is replaced when a step kills it or hangs."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), initializer=self.silence)

    @staticmethod
    def silence() -> None:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    @staticmethod
    def timed(step: Callable[[Case], Any], case: Case) -> Any:
        signal.alarm(SECONDS_PER_STEP)
        try:
            return step(case)
        finally:
            signal.alarm(0)

    def run(self, step: Callable[[Case], Any], case: Case, if_dead: Any) -> Any:
        try:
            return self.pool.submit(self.timed, step, case).result()
        except BrokenProcessPool:
            self.start()
            return if_dead


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=3, metavar="N", help="at most so many of each operator")
    parser.add_argument("--mode", choices=MODES, default="fallback", help="how the TorchScript exporter runs")
    parser.add_argument("--dynamic", action="store_true", help="make every size of every input symbolic")
    parser.add_argument("--no-inputs", action="store_true", help="have rewriter check with generated inputs only")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the operators whose OpInfo names match")
    parser.add_argument("--no-peer", action="store_true", help="skip torch's default exporter, which is slow")
    parser.add_argument("-v", action="store_true", help="print each case that is not right at the opset asked for")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the files of rewriter's such cases there")
    return parser.parse_args()


def main() -> None:
    options, worker = arguments(), Worker()
    torch.set_num_threads(1)
    tools = {"rewriter": with_rewriter} | ({} if options.no_peer else {"default exporter": with_default_exporter})
    counts = {tool: collections.Counter[str]() for tool in tools}
    left_out, scored = collections.Counter[str](), collections.Counter[str]()
    for name in filter(re.compile(options.k).search, OPERATORS):
        for number in range(options.samples):
            with tempfile.TemporaryDirectory() as scratch:
                case = Case(
                    name, number, options.seed, options.mode, options.dynamic, not options.no_inputs, Path(scratch)
                )
                if reason := worker.run(export, case, "the TorchScript exporter fails"):
                    if reason == "no such sample":
                        break
                    left_out[reason] += 1
                    continue
                scored[name] += 1
                for tool, step in tools.items():
                    outcome, detail, opset = worker.run(step, case, Verdict("crashed", "died or ran out of time"))
                    counts[tool].update([outcome, "at the opset" if opset == case.opset else "not at the opset"])
                    if opset != case.opset and options.v:
                        detail = " ".join(detail.split())[:300] or f"at opset {opset}"
                        print(f"{tool}: {outcome}: {case.label}: {detail}", flush=True)
                    if opset != case.opset and options.keep and step is with_rewriter:
                        shutil.copytree(scratch, options.keep / case.label, dirs_exist_ok=True)
    print(f"{scored.total()} samples of {len(scored)} operators. Left out: {dict(left_out)}\n")
    columns = [*OUTCOMES, "right at the opset asked for"]
    print(f"| Tool | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for tool, count in counts.items():
        share = f"{count['at the opset']} ({count['at the opset'] / max(1, scored.total()):.1%})"
        print(f"| {tool} | {' | '.join(str(count[it]) for it in OUTCOMES)} | {share} |")


if __name__ == "__main__":
    main()
