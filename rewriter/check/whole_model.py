"""A whole model in ONNX Runtime: its outputs, and how far one rounding moves them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.draft import array_of
from ..runtimes.failures import CannotLoad, Rejected
from ..runtimes.onnxruntime import open_session, run_session
from .opening import Opening
from .tolerance import ROUNDING, is_inexact, widened

Outputs = dict[str, Any]

_PERTURBATIONS = 3
_TO_FLIP = 2.0**-14
_SMALL_WEIGHT = 2**14  # elements; moving the biases and the gains is enough


class WholeModel:
    """`weights` are the model's own, by name. `folder` holds the external data of a model that is passed as bytes."""

    def __init__(
        self,
        model: Path | bytes,
        weights: Mapping[str, ir.TensorProtocol],
        folder: Path | None = None,
        pinned: Mapping[str, Any] | None = None,
        threads: int = 0,
    ):
        self._pinned = pinned or {}  # inputs that every run is fed
        self._model, self._weights, self._folder, self._threads = model, weights, folder, threads
        self._open: tuple[bool, Any] | None = None

    def run(self, feeds: Mapping[str, Any], optimise: bool = False) -> Outputs:
        """Raises CannotLoad or Rejected."""
        self.load(optimise)
        assert self._open
        return _outputs(self._open[1], {**feeds, **self._pinned})

    def opened(self, opening: Opening) -> "WholeModel":
        """Raises CannotLoad if the model lacks one of the values."""
        if not opening:
            return self
        folder: Path | None
        if isinstance(self._model, Path):
            proto, folder = onnx.load(self._model, "protobuf", load_external_data=False), self._model.parent
            folder = self._folder or folder
        else:
            proto, folder = onnx.ModelProto.FromString(self._model), self._folder
        return WholeModel(opening.of(proto).SerializeToString(), self._weights, folder, self._pinned)

    def load(self, optimise: bool) -> None:
        if self._open is None or self._open[0] != optimise:
            self.close()
            self._open = optimise, open_session(self._model, optimise, self._threads, self._folder)

    def close(self) -> None:
        """A session holds a copy of the weights."""
        self._open = None

    def spread(self, feeds: Mapping[str, Any], is_quantised: bool = False) -> dict[str, float]:
        """How far each output moves at most in the runs of `moved`."""
        centre = self.run(feeds)
        found = dict.fromkeys(centre, 0.0)
        for moved in self.moved(feeds, is_quantised):
            found = {name: max(it, _distance(moved[name], centre[name])) for name, it in found.items()}
        return found

    def moved(self, feeds: Mapping[str, Any], is_quantised: bool = False) -> Iterator[Outputs]:
        """The outputs of a few runs in which the inputs and the small weights move by one rounding.

        The weights count because a language model has no float input. A quantised model does not move at all until an
        activation flips, which some rounding is bound to cause; so there the step is large enough to flip a few.
        """
        random = np.random.default_rng(0)
        self.close()
        small = {name: array_of(it) for name, it in self._weights.items() if _is_small(it) and name not in self._pinned}
        # A number with few digits, such as 2 or 0.5, is exact, and may be a scale that decides a size.
        with np.errstate(over="ignore"):
            small = {name: it for name, it in small.items() if (it != it.astype(np.float16)).any()}
        for _ in range(_PERTURBATIONS):
            weights, inputs = (
                {name: _moved(it, random, _TO_FLIP if is_quantised else 0) for name, it in arrays.items()}
                for arrays in (small, feeds)
            )
            try:
                yield _outputs(
                    open_session(self._model, folder=self._folder, weights=weights), {**inputs, **self._pinned}
                )
            except (CannotLoad, Rejected):
                continue


def _outputs(session: Any, feeds: Mapping[str, Any]) -> Outputs:
    return dict(zip((it.name for it in session.get_outputs()), run_session(session, feeds)))


def _is_small(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype == ir.DataType.FLOAT and 1 < tensor.size <= _SMALL_WEIGHT


def _moved(array: Any, random: np.random.Generator, at_least: float) -> Any:
    if not is_inexact(array) or array.dtype.name not in ROUNDING:
        return array
    factors = 1 + max(ROUNDING[array.dtype.name], at_least) * random.choice([-1, 0, 1], array.shape)
    return np.asarray(widened(array) * factors).astype(array.dtype)


def _distance(a: Any, b: Any) -> float:
    if not isinstance(a, np.ndarray) or a.dtype == object:
        return 0.0
    if a.shape != b.shape:
        return np.inf
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(widened(a) - widened(b)), nan=0, posinf=0).max(initial=0))
