"""The inputs that a runtime is asked with: the user's own, and generated ones of other sizes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..check.hazards import draws, past_a_limit
from ..check.inputs import CannotGenerate, Generator
from ..check.whole_model import WholeModel, feedable
from ..files.samples import Sample
from ..options import Options
from ..passes.records import Transformed
from ..runtimes.failures import CannotLoad, Rejected

_SMALL_IMAGE = 64  # below this side, a classifier's last layers have no pixels left, which only some runtimes bear


@dataclass(frozen=True)
class Feed:
    sample: Sample
    is_given: bool
    draws: dict[str, Any]  # for the random nodes, so that both runtimes get the same
    may_be_refused: bool = False  # the sizes are below what the model is likely to be for

    @property
    def arrays(self) -> dict[str, Any]:
        return {**self.sample.inputs, **self.draws}


def feeds_for(
    transformed: Transformed, file: Path, samples: Sequence[Sample], options: Options, sides: Sequence[int]
) -> list[Feed]:
    """Only inputs that ONNX Runtime accepts, unless it cannot run the file at all."""
    legalized = transformed.first.legalized
    if past_a_limit(legalized):
        return []
    random = {str(it.name) for node in legalized.model.graph if draws(legalized, node) for it in node.outputs}
    names = sorted(feedable(transformed.draft.skeleton.graph, random))
    model = WholeModel(_with_outputs(file, names) if names else file, {}, file.parent)

    def drawn(sample: Sample) -> dict[str, Any]:
        """Raises Rejected."""
        with suppress(CannotLoad):
            return {name: array for name, array in model.run(sample.inputs).items() if name in names}
        return {}

    found = []
    for sample in samples:
        with suppress(Rejected):  # the check reports that
            found.append(Feed(sample, True, drawn(sample)))
    generator = Generator(legalized, options.shape, options.seed)
    if found and not generator.has_sizes_to_choose:
        return found
    usual, small = 0, None
    for candidates in _candidates(generator):
        for sample in candidates:
            is_small = generator.has_sizes_to_choose and _has_a_small_image(sample, transformed)
            if is_small and small:
                break
            with suppress(Rejected):
                feed = Feed(sample, False, drawn(sample), is_small)
                small, usual = (feed, usual) if is_small else (small, usual + 1)
                found += [] if is_small else [feed]
                break
        if usual + bool(small) >= 1 + generator.has_sizes_to_choose and usual:
            break
    found += [Feed(small.sample, False, small.draws, bool(found))] if small else []
    for side in sides if small else ():
        with suppress(Rejected):
            sample = Sample.generated(generator.at(2, side))
            found.append(Feed(sample, False, drawn(sample), True))
    return found


def _candidates(generator: Generator) -> Iterator[Iterator[Sample]]:
    with suppress(CannotGenerate):
        for kinds in generator.candidates():
            with suppress(CannotGenerate):
                yield iter([Sample.generated(feeds) for feeds in kinds])


def _has_a_small_image(sample: Sample, transformed: Transformed) -> bool:
    inputs = transformed.first.legalized.graph.inputs
    return any(
        all(isinstance(dim, str) for dim in value.shape[-2:]) and min(np.shape(array)[-2:]) < _SMALL_IMAGE
        for value in inputs
        if value.origin and value.shape and len(value.shape) > 3
        if (array := sample.inputs.get(str(value.origin.name))) is not None
    )


def _with_outputs(file: Path, names: Sequence[str]) -> bytes:
    model = onnx.load(file, "protobuf", load_external_data=False)
    listed = {info.name for info in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
    return model.SerializeToString()
