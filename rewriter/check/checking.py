"""Runs the check for the pipeline, and turns what it finds into the report."""

from collections.abc import Callable
from pathlib import Path

from ..errors import CheckError, InputError
from ..files.samples import read_samples
from ..graph.draft import Draft
from ..options import Options
from ..passes.fuse import Stages
from ..record import Report, Unchecked
from ..report.text import printable
from ..runtimes.onnxruntime import Pieces
from .findings import Different
from .hazards import downstream_of_chance, past_a_limit
from .inputs import Generator
from .lockstep import Lockstep
from .regions import Regions
from .run import Equivalence, Stage


def check(stages: Stages, stage: Callable[[Draft], list[Path]], options: Options, report: Report) -> list[Path]:
    """`stage` writes a model. Returns the files of the one that passed."""
    if options.reference == "torch":
        try:
            import torch  # noqa: F401
        except ImportError:
            raise InputError("--reference torch needs PyTorch; install the `torch` extra") from None
    samples = read_samples(options.inputs, options.expected, stages.sweep.model.graph)
    generator = Generator(stages.sweep, options.shape, options.seed)
    if reason := past_a_limit(stages.sweep):
        report.unchecked.append(Unchecked("the whole model", reason))
        return stage(stages.draft)
    pieces = Pieces()
    first = Lockstep(stages.sweep, options, pieces)
    later: list[Stage] = []
    if stages.optimization:
        later.append(Regions(*stages.optimization, options, pieces, downstream_of_chance(stages.sweep)))
    if stages.fusing:
        later.append(Lockstep(stages.fusing, options, pieces))
    equivalence = Equivalence(first, later, {node: it.operator for node, it in stages.records.items()}, options, report)
    try:
        equivalence.of_stages(samples, generator)
        files = stage(stages.draft)
        equivalence.of_file(files[-1], stages.draft.skeleton.graph, untouched=not stages.records and not later)
    except Different as difference:
        raise _failure(difference, stages, report) from None
    finally:
        for node, comparison in (item for it in (first, *later) for item in it.findings.agreed.items()):
            stages.records[node].check = stages.records[node].check or comparison
    return files


def _failure(difference: Different, stages: Stages, report: Report) -> CheckError:
    found = difference.comparison
    record = next(
        (it for it in stages.records.values() if (it.node, it.rule) == (found.subject, difference.rule)), None
    )
    if record is None:
        report.outputs.append(found)
        subject = found.subject
    else:
        record.check = found
        what = ", ".join(filter(None, (record.operator, record.where)))
        subject = f"the node {found.subject} ({what}), rewritten by the rule {record.rule},"
    report.verdict, report.message = "different", f"{subject} differs from {found.against}: {found.problem}"
    return CheckError(printable(report.message))
