"""Runs the passes for a plan, and saves a result where it can be checked. Each starts from the same original."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .errors import InputError
from .files import saving
from .files.loading import Source, with_model
from .graph.draft import Draft
from .options import Options
from .passes.mend_types import mend_types
from .passes.plan import NeedsDefaults, Plan
from .passes.prepare import freeze, prepare
from .passes.transform import inline_all, runnable_twin, transform
from .reasons import NeedsOpset
from .search.candidate import Attempt


class Attempts:
    def __init__(self, source: Source, folder: Path | None, destination: Path | None, options: Options) -> None:
        self._source, self._folder, self._destination, self._options = source, folder, destination, options
        self._numbers = itertools.count()
        self.notes: list[str] = []

    def of(self, plan: Plan) -> Attempt:
        """The attempt's own plan may have another opset or more constants, if a rule needs them."""
        try:
            return self._of(plan)
        except InputError:
            if self.notes or not self._mend():
                raise
        return self._of(plan)

    def _mend(self) -> bool:
        """A model with type errors has no meaning of its own, so the mended one is the original from here on."""
        model = _copied(self._source).model
        inline_all(model)
        self.notes = mend_types(model)
        if self.notes:
            prepare(model)
            self._source = replace(with_model(self._source, model), pinned={})
        return bool(self.notes)

    def _of(self, plan: Plan) -> Attempt:
        source = self._source
        if source.model.functions:  # inlining changes the model
            source = _copied(source)
        while True:
            try:
                return Attempt(source, plan, transform(source, plan))
            except NeedsOpset as need:
                plan = plan.at_opset(need)
            except NeedsDefaults as need:
                names, source = {value.name for value in need.inputs}, _copied(source)
                freeze(source.model, [value for value in source.model.graph.inputs if value.name in names])
                plan = plan.with_defaults(need)

    def staged(self, attempt: Attempt) -> Sequence[Path]:
        return self.saved(attempt.transformed.draft)

    def saved(self, draft: Draft) -> Sequence[Path]:
        """The files, with the model last, in a folder of their own."""
        assert self._folder
        self._options.progress("saving", 0, 1)
        with saving.writing(self._destination or self._folder):
            (folder := self._folder / str(next(self._numbers))).mkdir()
        external = bool(self._source.data_files)
        return saving.stage(draft, folder, self._destination, external, self._options.data_file)

    def runnable(self, attempt: Attempt, file: Path) -> tuple[Attempt, Path]:
        """The attempt and its file or, if it keeps plugin nodes, a twin that ONNX Runtime can run."""
        if transformed := runnable_twin(attempt.source, attempt.plan, attempt.transformed):
            twin = replace(attempt, transformed=transformed)
            return twin, self.staged(twin)[-1]
        return attempt, file


def _copied(source: Source) -> Source:
    try:
        return replace(source, model=source.model.clone())
    except RuntimeError:  # the main graph was sorted on loading, so this is about a function
        raise InputError("a function of the model reads a value before any of its nodes has made it") from None
