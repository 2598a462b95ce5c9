"""`--pin` and `--static`: gives the model's inputs their values and their sizes, and the samples that still fit.

It changes our private copy in place, before the sweep, which then folds whatever follows from them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import limits
from ..errors import InputError
from ..files.samples import Sample, cast_input
from ..graph.nodes import Array, declared_dim, is_float
from ..options import Options
from .prepare import freeze


@dataclass(frozen=True)
class Fixed:
    samples: list[Sample]  # without the pinned inputs
    pinned: dict[str, Array]
    notes: list[str]


def fix_inputs(model: ir.Model, options: Options, samples: list[Sample]) -> Fixed:
    inputs = {str(value.name): value for value in model.graph.inputs}
    padded = {value.name for value in model.graph.outputs} if options.static else set()
    for flag, names in (("--pin", options.pin), ("--shape", [it for it in options.shape if it not in padded])):
        for name in (name for name in names if name not in inputs):
            raise InputError(f"{flag}: the model has no input {name}; it has {', '.join(inputs)}")
    shapes = {name: np.shape(it) for sample in samples[:1] for name, it in sample.inputs.items() if _is_array(it)}
    shapes |= {name: tuple(sizes) for name, sizes in options.shape.items()}
    named = _named_sizes(inputs, shapes) | _named_sizes(inputs, {name: shapes[name] for name in options.shape})
    pinned = {name: _pinned(inputs[name], it, shapes.get(name), named) for name, it in options.pin.items()}
    notes = _pin(model, pinned, samples)
    samples = [replace(it, inputs={name: x for name, x in it.inputs.items() if name not in pinned}) for it in samples]
    if options.optimize:
        notes += _unlist_weights(model, samples)
    if options.static:
        shapes = _make_static(model.graph, shapes, named)
        fit = [all(np.shape(array) == shapes[name] for name, array in it.inputs.items()) for it in samples]
        if not all(fit):
            notes.append(f"{fit.count(False)} of the given sets of inputs have other sizes, and were left out")
        samples = [sample for sample, fits in zip(samples, fit) if fits]
    return Fixed([] if options.no_check else samples, pinned, notes)


def _unlist_weights(model: ir.Model, samples: Sequence[Sample]) -> list[str]:
    """PyTorch can list every weight as an input, which keeps runtimes from folding and repacking them.

    It names a weight by its path, such as `fc.bias`. A plain name may be an optional input that someone added.
    """
    stored = list(model.graph.initializers.values())
    is_given = any(it.name in sample.inputs for it in stored for sample in samples)
    if model.producer_name != "pytorch" or is_given or not all(it.is_graph_input() for it in stored):
        return []
    weights = [it for it in stored if not str(it.name).isidentifier()]
    freeze(model, weights)
    return [f"the exporter listed {len(weights)} weights as inputs; --optimize made them constants"] if weights else []


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _dims(value: ir.Value) -> list[int | str | None] | None:
    return None if value.shape is None else [declared_dim(dim) for dim in value.shape]


def _named_sizes(inputs: Mapping[str, ir.Value], shapes: Mapping[str, tuple[int, ...]]) -> dict[object, int]:
    pairs = (pair for name, shape in shapes.items() if name in inputs for pair in zip(_dims(inputs[name]) or (), shape))
    return {dim: size for dim, size in pairs if isinstance(dim, str)}


def _implied_shape(value: ir.Value, named: Mapping[object, int]) -> tuple[int, ...] | None:
    """Of an input that was given none: that of its default, or the sizes that its axes' names have elsewhere."""
    if value.const_value is not None:
        return tuple(value.const_value.shape.numpy())
    dims = _dims(value)
    if dims is None or not all(isinstance(dim, int) or dim in named for dim in dims):
        return None
    return tuple(dim if isinstance(dim, int) else named[dim] for dim in dims)


def _require_fit(flag: str, value: ir.Value, shape: tuple[int, ...]) -> None:
    dims = list(shape) if value.shape is None else _dims(value) or []
    if len(dims) != len(shape) or any(n < 0 or (isinstance(dim, int) and dim != n) for dim, n in zip(dims, shape)):
        raise InputError(f"{flag}: {list(shape)} does not fit the input {value.name}, declared as {value.shape}")


def _pinned(value: ir.Value, given: Any, shape: tuple[int, ...] | None, named: Mapping[object, int]) -> Array:
    """One number fills the whole input."""
    if not isinstance(value.type, ir.TensorType) or value.type.dtype == ir.DataType.STRING:
        raise InputError(f"--pin: the input {value.name} is no tensor of numbers")
    try:
        array = (
            np.asarray(json.loads(given if "," not in given or "[" in given else f"[{given}]"))
            if isinstance(given, str)
            else np.asarray(given)
        )
    except (ValueError, RecursionError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" and not is_float(array.dtype):
        raise InputError(f"--pin: the value for {value.name} must be a number, true, false or a list such as [1,2]")
    array = cast_input("--pin", str(value.name), array, value.type.dtype.numpy())
    if not array.ndim and value.shape is not None:
        if (shape := _implied_shape(value, named) if shape is None else shape) is None:
            raise InputError(f"--pin: the input {value.name} has dynamic axes; give their sizes with --shape")
        _require_fit("--shape", value, shape)
        if np.prod(shape, dtype=float) > limits.CONSTANT_ELEMENTS:
            raise InputError(f"--pin: {value.name} has more than {limits.CONSTANT_ELEMENTS} elements, the limit")
        array = np.full(shape, array)
    _require_fit("--pin", value, array.shape)
    return array


def _pin(model: ir.Model, pinned: Mapping[str, Array], samples: list[Sample]) -> list[str]:
    values, notes = [value for value in model.graph.inputs if value.name in pinned], []
    freeze(model, values)
    for value in values:
        name = str(value.name)
        value.const_value, value.shape = ir.Tensor(pinned[name], name=name), ir.Shape(pinned[name].shape)
        model.graph.initializers[name] = value
        notes.append(f"the input {name} became a constant")
        others = [it for it in samples if not np.array_equal(it.inputs.get(name, pinned[name]), pinned[name])]
        if any(sample.expected for sample in others):
            raise InputError(f"--pin: the expected outputs are for another value of {name}")
        if others:
            notes.append(f"--inputs holds another value for {name}; the pinned one was used")
    return notes


def _make_static(
    graph: ir.Graph, given: Mapping[str, tuple[int, ...]], named: Mapping[object, int]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for value in graph.inputs:
        name = str(value.name)
        if not isinstance(value.type, ir.TensorType):
            raise InputError(f"--static: the input {name} is no tensor, so it cannot have a static shape")
        if (shape := given.get(name, _implied_shape(value, named))) is None:
            declared = "has no declared shape" if value.shape is None else f"is declared as {value.shape}"
            way_out = f"give its sizes with --shape {name}=... or --inputs"
            raise InputError(f"the result has to be static, but the input {name} {declared}; {way_out}")
        _require_fit("--shape", value, shape)
        shapes[name], value.shape = shape, ir.Shape(shape)
    for value in graph.outputs:
        if (dims := _dims(value)) is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in dims])
    return shapes
