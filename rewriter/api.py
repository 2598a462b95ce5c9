"""`rewrite`, and what surrounds the pipeline: the kinds of model that go in and out, faults, and the report's file."""

import functools
import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import onnx
import onnx_ir as ir

from .authoring.registry import Registry
from .errors import InputError, InternalError, RewriterError, UncheckedWarning, UnsupportedError, first_line
from .files import saving
from .files.loading import is_graphsurgeon, load
from .graph.draft import Draft
from .interface.change import tensor_listing
from .options import Keywords, Location, Options
from .pipeline import run_pipeline
from .record import Report
from .report import text

_OUR_FAULT = "This is a fault in rewriter, not in your model. Please report it with the traceback that --verbose prints"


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
    """`kind` is that of the result's model, if not of `model` itself. Raises only RewriterError."""
    report = Report(notes=list(options.notes))
    options.validate()
    page = report_file(options.report, model, output)
    save = functools.partial(save_report, report, page)
    try:
        with _without_cycle_collection():
            draft, saved = run_pipeline(model, output, options, report, plan_only, save)
    except Exception as error:
        is_partial = isinstance(error, UnsupportedError) and report.after.path
        if report.after.path and not is_partial:  # the output was announced, but did not get there
            report.after.path, report.verdict, report.message = None, Report().verdict, ""
        failure = _as_ours(error)
        failure.report, report.message = report, report.message or str(failure)
        if not is_partial:
            save()
        raise failure from failure.__cause__
    if not report.after.path:
        save()
    return Result(report, functools.partial(_as_given, kind or _kind_of(model), draft, saved))


def tensors_of(model: Any, options: Options) -> str:
    """The table that `--list-tensors` prints. Raises only RewriterError."""
    try:
        lines = tensor_listing(load(model), Registry(options.rules, options.skip), options)
    except Exception as error:
        failure = _as_ours(error)
        raise failure from failure.__cause__
    return "\n".join(map(text.printable, lines))


def _as_ours(error: Exception) -> RewriterError:
    if isinstance(error, RewriterError):
        return error
    if isinstance(error, MemoryError):
        return InputError("the machine ran out of memory; pass smaller inputs with --shape, or --no-check")
    fault = InternalError(f"an unexpected {type(error).__name__} ({first_line(error)}). {_OUR_FAULT}")
    fault.__cause__ = error
    return fault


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


def report_file(wanted: Location | None, model: Any, output: Location | None) -> Path | None:
    if wanted is None:
        return None
    page = Path(os.path.realpath(wanted))
    if page in [Path(os.path.realpath(it)) for it in (model, output) if isinstance(it, str | os.PathLike)]:
        raise InputError(f"--report {os.fspath(wanted)} would overwrite the model; choose another name")
    with saving.staging(page):
        return page


def save_report(report: Report, page: Path | None) -> None:
    if page is not None and report.message:
        saving.write_text(page, _rendered(report, page))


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
