"""Flags that would turn a refusal into a success, but change the model's interface or the tolerance, so are the user's.

None is advised unless the whole run was tried with it, and ended right.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .check.allowances import OUTPUT_SPREAD
from .check.inputs import CannotGenerate, Generator
from .check.tolerance import peak_of
from .check.yardstick import Run
from .files.samples import Sample
from .graph.nodes import Node, shown
from .options import Options
from .passes.records import Legalized
from .reasons import NoRule
from .search.answers import Wrong
from .search.outcome import Outcome

_USUAL_SIZES = (1, 224)  # the batch, and the other axes
_DETECTIONS = 100  # as many as COCO scores
_WORTH_REPEATING = 30  # seconds; a slower run is not made twice just to show that a wide tolerance passes
_RARE_INTEGERS = ("int8", "int16", "uint8", "uint16")  # that int32 holds


def retry(
    legalized: Legalized,
    samples: Sequence[Sample],
    runs: Sequence[Run],
    options: Options,
    succeeds: Callable[[Options], bool],
    outcome: Outcome | None,
    seconds: float,
) -> list[str] | None:
    """The further arguments with which the run `succeeds`.

    `runs` are those that the original is known to take, and `seconds` is how long the refused run took.
    """
    if any(isinstance(it.reason, NoRule) for it in legalized.blocked.values()):
        return None
    quiet = replace(options, report=None, partial=False, advises=False)
    blamed = outcome.unmended.node if outcome and outcome.unmended else None
    changes: Iterator[tuple[list[str], Options]] = itertools.chain(
        _changes(legalized, samples, runs, quiet),
        _with_one_branch(legalized, blamed, samples, quiet),
        _with_plain_types(legalized, blamed, quiet, _lacks_int64(outcome, options)) if blamed or not runs else (),
    )
    if outcome and isinstance(outcome.verdict, Wrong) and outcome.verdict.noise:
        if seconds > _WORTH_REPEATING:
            return None
        changes = _with_room_for_noise(outcome.verdict, runs, quiet)
    for flags, changed in changes:
        options.progress(f"trying again with {flags[0]}", 0, 1)
        if succeeds(changed):
            return flags
    return None


def _changes(
    legalized: Legalized, samples: Sequence[Sample], runs: Sequence[Run], options: Options
) -> Iterator[tuple[list[str], Options]]:
    flags: list[str] = []
    if not options.no_zipmap and any(node.op_type == "ZipMap" for node in legalized.model.graph):
        flags, options = ["--no-zipmap"], replace(options, no_zipmap=True)
        yield flags, options
    dynamic = [
        str(value.name)
        for value, new in zip(legalized.model.graph.inputs, legalized.graph.inputs)
        if new.count is None and not value.is_initializer() and value.name not in options.shape
    ]
    if legalized.target.static:
        if padded := _padded_outputs(legalized):
            yield [*flags, *_as_flags(padded)], replace(options, shape={**options.shape, **padded})
        return
    shapes = {}
    if dynamic and not samples:  # or else --static takes the sizes of the first
        inputs = _usual_inputs(legalized, runs, options)
        arrays = {name: inputs[name] for name in dynamic if isinstance(inputs.get(name), np.ndarray)}
        shapes = _with_one_row({name: array.shape for name, array in arrays.items()}, legalized)
    if dynamic or options.shape or any(node.subgraphs for node in legalized.graph.nodes):
        yield [*flags, "--static", *_as_flags(shapes)], replace(options, static=True, shape={**options.shape, **shapes})


def _with_room_for_noise(fault: Wrong, runs: Sequence[Run], options: Options) -> Iterator[tuple[list[str], Options]]:
    """Not a tolerance that an output of zeros would meet, since that checks nothing."""
    name, atol = fault.comparison.subject.removeprefix("output "), f"{OUTPUT_SPREAD * fault.noise:.1g}"
    if any(peak_of(run.outputs[name]) > float(atol) for run in runs if name in run.outputs):
        yield ["--atol", atol], replace(options, atol=float(atol))


def _with_one_branch(
    legalized: Legalized, blamed: Node | None, samples: Sequence[Sample], options: Options
) -> Iterator[tuple[list[str], Options]]:
    """A merged decoder has an input that picks its branch. With that pinned, it becomes a file for each."""
    for node in [blamed.source] if blamed else legalized.blocked:
        switch = node.inputs[0] if node.op_type == "If" else None
        if switch and switch.is_graph_input() and (name := str(switch.name)) not in options.pin:
            given = [sample.inputs[name] for sample in samples if name in sample.inputs]
            is_on = bool(np.all(given[0])) if given else True
            yield ["--pin", f"{name}={str(is_on).lower()}"], replace(options, pin={**options.pin, name: is_on})
            return


def _lacks_int64(outcome: Outcome | None, options: Options) -> bool:
    """An accelerator that computes in int32 may leave even the Cast of an int64 input to the CPU."""
    return bool(options.no_fallback and outcome and outcome.runtime and outcome.runtime.integer_bits == 32)


def _with_plain_types(
    legalized: Legalized, blamed: Node | None, options: Options, lacks_int64: bool
) -> Iterator[tuple[list[str], Options]]:
    """No form helps where a runtime lacks the type of an input or an output."""
    graph, types = legalized.model.graph, {}
    ends = [it for it in (*graph.inputs, *graph.outputs) if not it.is_initializer() and it.name not in options.io_type]
    near = (*blamed.source.inputs, *blamed.source.outputs) if blamed else ()
    for value in ends:
        dtype = getattr(legalized.values.get(value), "dtype", None)
        if dtype is None or dtype == np.float32 or dtype.kind not in "biuf":
            continue
        is_a_token = any(user.op_type == "Gather" and position == 1 for user, position in value.uses())
        is_too_rare = dtype.name in _RARE_INTEGERS and value in near
        if legalized.target.floats_up_to and not is_a_token:
            types[str(value.name)] = "float32"
        elif is_too_rare or (lacks_int64 and dtype == np.int64):
            types[str(value.name)] = "int32"
    is_near = blamed is None or any(it and it.name in types for it in near)
    if types and is_near:
        flags = [word for name, kind in types.items() for word in ("--io-type", f"{name}={kind}")]
        yield flags, replace(options, io_type={**options.io_type, **types})


def _as_flags(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    return [word for name, shape in shapes.items() for word in ("--shape", f"{name}={','.join(map(str, shape))}")]


def _with_one_row(shapes: Mapping[str, Sequence[int]], legalized: Legalized) -> dict[str, Sequence[int]]:
    """The check tries a batch above 1, but most users deploy one row. The batch is the first input's first axis."""
    inputs = zip(legalized.model.graph.inputs, legalized.graph.inputs)
    dims = {
        str(value.name): [shown(it) or it for it in new.shape or ()] for value, new in inputs if value.name in shapes
    }
    batch = next((it[0] for it in dims.values() if len(it) > 1 and isinstance(it[0], str)), None)
    if batch is None or not all(batch in it for it in dims.values()):  # another input may have it by another name
        return dict(shapes)
    return {name: [1 if dim == batch else size for dim, size in zip(dims[name], shapes[name])] for name in shapes}


def _padded_outputs(legalized: Legalized) -> dict[str, list[int]]:
    """The inputs are static by now, so a size that is not depends on data."""
    found = {}
    for output in legalized.model.graph.outputs:
        shape = getattr(legalized.values.get(output), "shape", None) or ()
        if sum(not isinstance(dim, int) for dim in shape) == 1:
            found[str(output.name)] = [dim if isinstance(dim, int) else _DETECTIONS for dim in shape]
    return found


def _usual_inputs(legalized: Legalized, runs: Sequence[Run], options: Options) -> dict[str, Any]:
    for run in sorted(runs, key=lambda it: it.has_a_small_image):
        return run.sample.inputs
    with suppress(CannotGenerate):
        return Generator(legalized, options.shape, options.seed).at(*_USUAL_SIZES)
    return {}
