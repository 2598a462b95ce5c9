"""The one yardstick: the original's outputs, computed once for each set of inputs.

The saved file and the target's runtime are each compared with it, never with each other, so tolerances cannot add up.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .. import limits
from ..files.loading import Source
from ..files.samples import Sample
from ..runtimes.failures import CannotLoad, Rejected, TooSlow
from .opening import Opening
from .outputs import OutputJudge, Spread
from .whole_model import Outputs, WholeModel


@dataclass(frozen=True, eq=False)
class Run:
    """One set of inputs, and what the original gives for it. That is nothing if no reference could run it."""

    sample: Sample
    is_given: bool
    outputs: Outputs = field(default_factory=dict)
    opening: Opening = field(default_factory=Opening)
    original: WholeModel | None = None  # None if the outputs come from the walk
    is_for_the_runtime: bool = False  # the check of the rewrites has no need of it
    has_a_small_image: bool = False
    has_missing_values: bool = False
    is_witness: bool = False  # it stands in for outputs that were zero or empty

    @property
    def feeds(self) -> dict[str, Any]:
        return {**self.sample.inputs, **self.opening.fed}

    @property
    def against(self) -> str:
        return "the original" if self.original else "the original, walked node by node"


@dataclass(frozen=True)
class Yardstick:
    runs: Sequence[Run]
    judge: OutputJudge
    stand_in: WholeModel  # the first result, which shows what rounding does where the original does not run
    random: Collection[str] = ()  # outputs that draws flow into which could not be fed
    chosen: Collection[str] = ()  # outputs that hang on a choice, which other rounding may make otherwise
    with_shortcuts: "TrueOriginal | None" = None  # the original, if its kernels stray, which makes it no yardstick
    _spreads: dict[Run, Spread] = field(default_factory=dict)

    def spread(self, run: Run) -> Spread:
        def measured() -> Mapping[str, float]:
            try:
                model = run.original or self.stand_in.opened(run.opening)
                return model.spread(run.feeds, self.judge.is_quantised)
            except (CannotLoad, Rejected):
                return {}

        return self._spreads.setdefault(run, functools.cache(measured))

    def wanted(self, run: Run) -> Outputs:
        """The outputs that any right computation has to give."""
        return {name: it for name, it in run.outputs.items() if name not in self.random and name not in self.chosen}


class TrueOriginal:
    """The user's own file, untouched by any pass, for as long as ONNX Runtime is seen to run it."""

    def __init__(self, source: Source) -> None:
        self._source, self._runs = source, source.proto is not None
        self._model: WholeModel | None = None

    def measured(self, run: Run) -> Run:
        """`run` with this file's outputs, or as it is."""
        try:
            if self._runs:
                self._model = self._model or self._opened(run.opening)
                return replace(run, outputs=self._model.run(run.feeds), original=self._model)
        except Rejected:  # stale shapes in the file can do that
            pass
        except TooSlow:
            raise
        except CannotLoad:
            self._runs = False
        return run

    def close(self) -> None:
        if self._model:
            self._model.close()

    def _opened(self, opening: Opening) -> WholeModel:
        source, initializers = self._source, self._source.model.graph.initializers
        weights = {name: it.const_value for name, it in initializers.items() if it.const_value is not None}
        folder = source.path and source.path.parent
        if source.is_loadable and source.path and not opening:
            return WholeModel(source.path, weights, folder, source.pinned)
        assert source.proto
        proto = opening.of(source.proto()) if opening else source.proto()
        if proto.ByteSize() > limits.PROTOBUF_BYTES:
            raise CannotLoad("it is too large to be passed whole")
        return WholeModel(proto.SerializeToString(), weights, folder, source.pinned)
