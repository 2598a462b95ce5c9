"""Turns the arguments of `export` into a module of flat tensors, with named inputs, dynamic axes and samples."""

import contextlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.export import Dim, ExportedProgram

from ..check.pytorch import to_torch
from ..errors import InputError
from ..options import Options
from .axes import Axes, specs_of
from .nesting import Path, named_leaves, with_leaves

_RESULTS = (torch.Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


class Flat(torch.nn.Module):  # type: ignore[misc]
    """`model` with tensors as its only arguments and results, which is what every exporter can take."""

    def __init__(self, model: Any, call: tuple[tuple[Any, ...], dict[str, Any]], fed: list[int]) -> None:
        """`fed` holds the positions of the inputs among the leaves of `call`. The other leaves are constants."""
        super().__init__()
        self.model, self.training = model, False
        self._call, self._fed = call, fed
        self._leaves = [leaf for _, leaf in named_leaves(call)]

    def results(self, inputs: Sequence[Any]) -> list[tuple[Path, Any]]:
        leaves = list(self._leaves)
        for position, x in zip(self._fed, inputs):
            leaves[position] = x
        args, kwargs = with_leaves(self._call, iter(leaves))
        return [(path, it) for path, it in named_leaves(self.model(*args, **kwargs)) if isinstance(it, _RESULTS)]

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple([result for _, result in self.results(inputs)])


class Request:
    """`inputs` is the example and `further` the user's other samples, each with a value for each of `input_names`."""

    def __init__(
        self,
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        dynamic_shapes: Any,
        dynamic_axes: Any,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        options: Options,
    ) -> None:
        _validate(model, dynamic_shapes, dynamic_axes, [*(input_names or ()), *(output_names or ())], options)
        self.program = model if isinstance(model, ExportedProgram) else None
        self.output_names = list(output_names or ())
        args, kwargs = _as_tuple(args), dict(kwargs or {})
        if self.program:
            if not args and not kwargs:
                args, kwargs = self.program.example_inputs or ((), {})
            model = self.program.module()
        self._parameters = _parameter_names(model, len(args))
        self._keywords = kwargs
        arguments = self._by_name(args, kwargs)
        leaves = named_leaves(arguments)
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        if isinstance(dynamic_shapes, Mapping) and any(isinstance(key, int) for key in dynamic_shapes):
            raise InputError("dynamic_shapes has one entry for each argument, as in [{0: 'batch'}]")
        specs = list(specs_of(arguments, dynamic_shapes, "the arguments"))
        if self.program and dynamic_shapes is None and dynamic_axes is None:
            specs = _specs_in(self.program)
        fed = [i for i, ((_, leaf), spec) in enumerate(zip(leaves, specs)) if _is_input(leaf, spec)]
        if len(input_names or ()) > len(fed):
            raise InputError(f"input_names has {len(input_names or ())} names for {len(fed)} input tensors")
        self._paths = [leaves[i][0] for i in fed]
        self.input_names = _unique(input_names or (), list(map(_name_of, self._paths)), self.output_names)
        self.inputs = [_detached(leaves[i][1]) for i in fed]
        self.flat = Flat(model, (args, kwargs), fed)
        specs = [specs[i] for i in fed] if dynamic_axes is None else self._specs_by_name(dynamic_axes)
        self.axes = Axes(self.inputs, self.input_names, specs)
        self.further = [self._sample(it) for it in _as_samples(options.inputs)]
        self._apply(options)

    def name_outputs(self, paths: Sequence[Path]) -> None:
        """After the user's names come the keys of a dict or the fields of a dataclass. Others are the exporter's."""
        if len(self.output_names) > len(paths):
            raise InputError(f"output_names has {len(self.output_names)} names for {len(paths)} output tensors")
        if any(isinstance(key, str) for path in paths for key in path):
            defaults = [_name_of(path if isinstance(path[0], str) else ("output", *path)) for path in paths]
            self.output_names = _unique(self.output_names, defaults, self.input_names)

    def name_weights(self, graph: ir.Graph) -> None:
        """As in the user's module, which the exporters saw as an attribute of `Flat`."""
        taken = {value.name for node in graph for value in node.outputs} | {*self.input_names, *graph.initializers}
        for old, weight in list(graph.initializers.items()):
            if (name := old.removeprefix("model.")) not in taken:
                weight.name = name

    @contextlib.contextmanager
    def in_eval_mode(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.flat.modules()]
        try:
            if not self.program:  # whose mode was fixed when it was captured
                self.flat.eval()
            yield
        finally:
            for module, training in modes:
                module.training = training

    def _by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self._parameters, args)), **kwargs}

    def _specs_by_name(self, dynamic_axes: Any) -> list[Any]:
        """The sizes of the outputs follow from the model, so their entries are not needed."""
        if not isinstance(dynamic_axes, Mapping):
            raise InputError("dynamic_axes takes a dict such as {'image': {0: 'batch'}}")
        if unknown := [name for name in dynamic_axes if name not in (*self.input_names, *self.output_names)]:
            raise InputError(f"dynamic_axes names {unknown[0]}, but the inputs are {', '.join(self.input_names)}")
        specs = [dynamic_axes.get(name) for name in self.input_names]
        return [dict.fromkeys(it, Dim.DYNAMIC) if isinstance(it, list | tuple) else it for it in specs]

    def _sample(self, given: Any) -> list[Any]:
        """From arrays by input name, as for `rewrite`, or from arguments like the example's."""
        if isinstance(given, Mapping) and given.keys() == set(self.input_names):
            values = [given[name] for name in self.input_names]
        else:
            arguments = given if isinstance(given, Mapping) else self._by_name(_as_tuple(given), self._keywords)
            leaves = dict(named_leaves(arguments))
            if not leaves.keys() >= set(self._paths):
                raise InputError(f"each sample in `inputs` needs a value for {', '.join(self.input_names)}")
            values = [leaves[path] for path in self._paths]
        sample = [self._like_example(position, value) for position, value in enumerate(values)]
        if not self.axes.fits(sample, self.inputs):
            shapes = ", ".join(f"{name}{list(np.shape(x))}" for name, x in zip(self.input_names, sample))
            raise InputError(f"`inputs` holds {shapes}, which dynamic_shapes does not allow")
        return sample

    def _like_example(self, position: int, value: Any) -> Any:
        example, name = self.inputs[position], self.input_names[position]
        try:
            x = value.detach() if isinstance(value, torch.Tensor) else to_torch(np.asarray(value))
        except (TypeError, ValueError):
            raise InputError(f"the value for {name} is no tensor but a {type(value).__name__}") from None
        if x.ndim != np.ndim(example):
            raise InputError(f"the value for {name} has {x.ndim} axes, and the example {np.ndim(example)}")
        return x.to(example) if isinstance(example, torch.Tensor) else int(x)

    def _add_sample_of(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """The example, stretched to the keyword `shape`."""
        sizes = dict(self.axes.example)
        for place in self.axes.places:
            shape = shapes.get(self.input_names[place.input], ())
            if place.dim is not None and place.dim < len(shape):
                sizes[place.axis] = (shape[place.dim] - place.offset) // place.factor
        sample = self.axes.resized(self.inputs, sizes)
        for name, shape in shapes.items():
            if list(shape) != list(np.shape(sample[self.input_names.index(name)])):
                raise InputError(f"shape gives {name} the sizes {list(shape)}, which dynamic_shapes does not allow")
        self.further.insert(0, sample)

    def _apply(self, options: Options) -> None:
        """`shape` adds a sample. `static` and `pin` take away the axes and the samples that would no longer fit."""
        for flag, named in (("shape", options.shape), ("pin", options.pin)):
            if unknown := [name for name in named if name not in self.input_names]:
                raise InputError(f"{flag} names {unknown[0]}, but the inputs are {', '.join(self.input_names)}")
        if options.shape:
            self._add_sample_of(options.shape)
        if options.static and self.further:
            self.inputs = self.further.pop(0)
        self.pinned = {self.input_names.index(name) for name in options.pin}
        for position in self.pinned:
            value = np.asarray(options.pin[self.input_names[position]])
            if not value.ndim:
                value = np.broadcast_to(value, np.shape(self.inputs[position]))
            for sample in (self.inputs, *self.further):
                sample[position] = self._like_example(position, value)
        if options.static:
            self.axes.fix(set(self.axes.example))
        else:
            self.axes.fix({place.axis for place in self.axes.places if place.input in self.pinned})
        self.further = [it for it in self.further if self.axes.fits(it, self.inputs)]


def _validate(model: Any, dynamic_shapes: Any, dynamic_axes: Any, names: Sequence[str], options: Options) -> None:
    if not isinstance(model, torch.nn.Module | ExportedProgram):
        raise InputError(f"rewriter.export takes a torch.nn.Module or an ExportedProgram, not {type(model).__name__}")
    if options.expected is not None:
        raise InputError("rewriter.export takes its expected outputs from the module; drop `expected`")
    if dynamic_shapes is not None and dynamic_axes is not None:
        raise InputError("dynamic_shapes and dynamic_axes say the same; pass one of them")
    if len(set(names)) < len(names) or not all(isinstance(name, str) and name for name in names):
        raise InputError("input_names and output_names must be lists of names that all differ")


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return tuple(args) if isinstance(args, tuple | list) else (args,)


def _as_samples(inputs: Any) -> list[Any]:
    if isinstance(inputs, str | os.PathLike):
        raise InputError("for rewriter.export, `inputs` is a list of samples, each like `args` or a dict by input name")
    if isinstance(inputs, tuple) and all(isinstance(it, tuple | Mapping) for it in inputs):
        return list(inputs)
    if inputs is None:
        return []
    return inputs if isinstance(inputs, list) else [inputs]


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, torch.Tensor) else x


def _is_input(leaf: Any, spec: Any) -> bool:
    return isinstance(leaf, torch.Tensor) or (type(leaf) is int and isinstance(spec, str | Dim | type(Dim.AUTO)))


def _parameter_names(model: Any, count: int) -> list[str]:
    if hasattr(model.forward, "schema"):  # a scripted module
        names = [it.name for it in model.forward.schema.arguments[1:]]
    else:
        names = []
        for it in inspect.signature(model.forward).parameters.values():
            if it.kind == it.VAR_POSITIONAL:
                names += [f"{it.name}_{i}" for i in range(count)]
            elif it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD):
                names.append(it.name)
    if len(names) < count:
        raise InputError(f"`args` holds {count} arguments, but the module's forward takes {len(names)}")
    return names[:count]


def _name_of(path: Path) -> str:
    return re.sub(r"\W", "_", "_".join(map(str, path)))


def _unique(given: Sequence[str], defaults: Sequence[str], taken: Sequence[str]) -> list[str]:
    names = list(given)
    for name in defaults[len(names) :]:
        while name in names or name in taken:
            name += "_out"
        names.append(name)
    return names


def _specs_in(program: Any) -> list[Any]:
    """The dynamic axes that a program was captured with, under its own symbols."""

    def wish(size: Any) -> Any:
        return str(size) if isinstance(size, torch.SymInt) and str(size).isidentifier() else Dim.AUTO

    def spec(fake: Any) -> Any:
        if isinstance(fake, torch.Tensor):
            return {dim: wish(size) for dim, size in enumerate(fake.shape) if isinstance(size, torch.SymInt)}
        return wish(fake) if isinstance(fake, torch.SymInt) else None

    fakes = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    return [spec(fakes[it.arg.name]) for it in program.graph_signature.input_specs if it.kind.name == "USER_INPUT"]
