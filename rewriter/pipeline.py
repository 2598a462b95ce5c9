"""load -> sweep -> patterns -> validate -> check -> save."""

import functools
import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import onnx
import onnx_ir as ir

from .authoring.registry import Registry
from .check.checking import check
from .errors import CheckError, InputError, RewriterError, UncheckedWarning, UnsupportedError, first_line
from .files import saving
from .files.loading import Source, is_graphsurgeon, load
from .graph.draft import Draft
from .options import Keywords, Location, Options
from .passes.fuse import Stages, transform
from .passes.validate import validate
from .record import Report
from .report import text


class Result:
    """`model` is of the kind that was passed in, and a ModelProto for a path."""

    def __init__(self, report: Report, build: Callable[[], Any]) -> None:
        self.report, self._build = report, build

    @functools.cached_property
    def model(self) -> Any:
        return self._build()


def rewrite(model: Any, output: Location | None = None, **keywords: Unpack[Keywords]) -> Result:
    """Rewrites `model` into standard ONNX, checks the result, and saves it to `output` if one is given.

    `model` is a path, a ModelProto, an onnx_ir.Model or a GraphSurgeon graph, and is never changed. Each keyword is
    a flag of the command. Raises a RewriterError if nothing is written, and warns if a part could not be checked.
    """
    return warned(run(model, output, Options(**keywords)))


def warned(result: Result) -> Result:
    if result.report.unchecked:
        first = result.report.unchecked[0]
        detail = "; ".join(filter(None, (f"{first.subject}: {first.reason}", first.way_out)))
        warnings.warn(text.printable(f"{result.report.message}. {detail}"), UncheckedWarning, stacklevel=3)
    return result


def run(model: Any, output: Location | None, options: Options, plan_only: bool = False, kind: str = "") -> Result:
    """`kind` is that of the result's model, if not of `model` itself."""
    kind = kind or _kind_of(model)
    report = Report(notes=list(options.notes))
    options.validate()
    page = _report_file(options.report, model, output)
    try:
        with _without_cycle_collection():
            try:
                return _run(model, output, options, report, plan_only, kind)
            except CheckError:
                # A fusion that nobody asked for is not worth a refusal.
                failed = next((it for it in report.rewrites if it.check and it.check.problem), None)
                optional = [it.name for it in Registry().patterns if it.scope == "rewrites" and not options.optimize]
                if failed is None or failed.rule not in optional:
                    raise
                report = Report(notes=[f"{failed.rule} was left out, because it changes the results at {failed.node}"])
                return _run(model, output, replace(options, skip=[*options.skip, failed.rule]), report, plan_only, kind)
    except RewriterError as error:
        error.report, report.message = report, report.message or str(error)
        raise
    except MemoryError:
        report.message = "the machine ran out of memory; pass smaller inputs with --shape, or --no-check"
        raise InputError(report.message, report) from None
    except Exception as error:
        report.message = f"an unexpected {type(error).__name__} ({first_line(error)}); the model may be malformed"
        raise InputError(report.message, report) from error
    finally:
        if page is not None and report.message:
            saving.write_text(page, _rendered(report, page))


def _run(model: Any, output: Location | None, options: Options, report: Report, plan_only: bool, kind: str) -> Result:
    destination = None if output is None else Path(os.path.realpath(output))
    with ExitStack() as stack:
        on_disk = destination is not None or not (options.no_check or plan_only)
        folder = stack.enter_context(saving.staging(destination)) if on_disk else None
        registry = Registry(options.rules, options.skip)
        target = registry.target(options.target, options.forbid)
        options.progress("loading", 0, 1)
        report.before.path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        source = load(model)
        if destination in [file.resolve() for file in source.data_files]:
            raise InputError(f"{output} holds the model's weights; choose another output")
        stages = transform(source, registry, target, options, report)
        if report.blockers and (plan_only or not options.partial):
            raise _refusal(report, "nothing was written" if destination else "")
        if not report.blockers:
            validate(stages.draft)
        files: list[Path] = []
        if folder is not None:
            files = _checked_files(source, stages, folder, destination, options, report)
        if report.blockers and not options.partial:
            raise _refusal(report, "nothing was written")
        if destination is not None:
            in_place = source.path is not None and source.path.resolve() == destination
            saving.publish(files, destination, () if in_place else source.data_files)
            report.after.path = os.fspath(output or "")
    if report.blockers:
        raise _refusal(report, f"the rest was rewritten and saved as {output}, unchecked" if output else "")
    _conclude(report, options, plan_only)
    saved = destination if len(files) > 1 else None  # the weights that were read may have been replaced
    return Result(report, functools.partial(_as_given, kind, stages.draft, saved))


def _checked_files(
    source: Source, stages: Stages, folder: Path, destination: Path | None, options: Options, report: Report
) -> list[Path]:
    def stage(draft: Draft) -> list[Path]:
        options.progress("saving", 0, 1)
        too_large = saving.needs_external_data(draft)
        if too_large and not source.data_files and destination:
            report.note("the model is above 2 GB, so its weights were saved beside it as external data")
        file = folder / (destination.name if destination else "model.onnx")
        files = saving.stage(draft, file, destination or file, too_large or bool(source.data_files))
        report.after.bytes = sum(file.stat().st_size for file in files)
        return files

    return stage(stages.draft) if options.no_check or report.blockers else check(stages, stage, options, report)


def _refusal(report: Report, outcome: str) -> UnsupportedError:
    count = len(report.blockers)
    report.verdict = "blocked"
    report.message = "; ".join(filter(None, (f"{count} node{' is' if count == 1 else 's are'} blocked", outcome)))
    return UnsupportedError("\n".join(map(text.printable, (report.message, *text.blocker_lines(report.blockers)))))


def _conclude(report: Report, options: Options, plan_only: bool) -> None:
    done = f"{len(report.rewrites)} node{'s' * (len(report.rewrites) != 1)}"
    if plan_only:
        report.verdict, report.message = (
            "planned",
            f"{done} would be rewritten, and nothing blocks; name an output file to go on",
        )
        return
    report.verdict = "not checked" if options.no_check else "partly checked" if report.unchecked else "equivalent"
    shown = {"equivalent": "shown equivalent", "partly checked": "valid, but only partly checked"}.get(
        report.verdict, "not checked"
    )
    report.message = f"{done} rewritten, {shown}" + (f"; saved as {report.after.path}" if report.after.path else "")


def _kind_of(model: Any) -> str:
    return "ir" if isinstance(model, ir.Model) else "graphsurgeon" if is_graphsurgeon(model) else "proto"


def _as_given(kind: str, draft: Draft, saved: Path | None) -> Any:
    if kind == "ir":
        return ir.load(saved, "protobuf") if saved else draft.to_ir()
    proto = onnx.load(saved, "protobuf") if saved else draft.to_proto()
    if kind == "proto":
        return proto
    import onnx_graphsurgeon

    return onnx_graphsurgeon.import_onnx(proto)


def _report_file(wanted: Location | None, model: Any, output: Location | None) -> Path | None:
    if wanted is None:
        return None
    page = Path(os.path.realpath(wanted))
    if page in [Path(os.path.realpath(it)) for it in (model, output) if isinstance(it, str | os.PathLike)]:
        raise InputError(f"--report {os.fspath(wanted)} would overwrite the model; choose another name")
    with saving.staging(page):
        return page


def _rendered(report: Report, page: Path) -> str:
    if page.suffix.lower() != ".html":
        return report.to_json()
    from .report.html import render

    return render(report)


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A large graph is millions of live objects, which the collector would scan over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
