"""What the module itself gives: on the example, on the user's other samples, and on inputs made from the example."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..check.pytorch import to_numpy
from ..errors import InputError, RewriterError, first_line
from .axes import Sizes
from .request import Request
from .torch_private import silently

# A factor and a step for all dynamic sizes at once. A step grows with the axis, so that squares stop being square.
_CHANGES = ((1, 1), (1, 2), (1, 8), (1, 32), (2, 0), (1, -1), (0.5, 0))
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64)
_LARGEST_PROBE = 16  # times the example's size
_SMALL = 2**16  # positions, which any machine can run


@dataclass(eq=False)
class Sample:
    inputs: list[Any]
    outputs: list[Any]  # as arrays
    sizes: Sizes
    is_given: bool = False
    has_other_data: bool = False

    def feeds(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: _array(x) for name, x in zip(names, self.inputs)}


class Eager:
    """`samples` starts with the example, and grows by each probe. `rejected` holds sizes that the module fails at."""

    def __init__(self, request: Request) -> None:
        self._request, self._axes = request, request.axes
        self.samples: list[Sample] = []
        self.rejected: list[Sizes] = []
        for number, inputs in enumerate([request.inputs, *request.further]):
            try:
                results = self.call(inputs)
            except RewriterError:
                raise
            except Exception as error:  # the model's own code
                which = f"sample {number} of `inputs`" if number else "the example"
                raise InputError(f"the module itself fails on {which}: {first_line(error)}") from error
            if not results:
                raise InputError("the module returns no tensor, nor a list, dict or dataclass of tensors")
            request.name_outputs([path for path, _ in results])
            self.samples.append(Sample(inputs, [it for _, it in results], self._axes.sizes_of(inputs), is_given=True))

    def call(self, inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
        with torch.no_grad(), silently(), _as_traced(), stateless(self._request.flat):
            return [(path, _array(it).copy()) for path, it in self._request.flat.results(copies(inputs))]

    def is_random(self) -> bool:
        example = self.samples[0]
        pairs = zip(self.call(example.inputs), example.outputs)
        return not all(again.shape == first.shape and again.tobytes() == first.tobytes() for (_, again), first in pairs)

    def nudged(self, sample: Sample) -> list[Any]:
        """The outputs after each float input has moved by a few roundings."""
        generator = torch.Generator().manual_seed(0)

        def nudge(x: Any) -> Any:
            if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
                return x
            return x * (1 + 4 * torch.finfo(x.dtype).eps * torch.randn(x.shape, generator=generator).to(x))

        return [it for _, it in self.call(list(map(nudge, sample.inputs)))]

    def probe(self, changes: Sizes) -> None:
        """Adds the example at these sizes, also with its relations between sizes kept, wherever the module takes it."""
        example = self._axes.example
        sizes = {**example, **changes}
        tied = self._axes.tied(sizes)
        takes_these, takes_tied = self._takes(sizes), self._takes(tied)
        if takes_these or (takes_tied and tied != example):
            return
        # It may need a square, so axes that are equal in the example change together.
        new_sizes: dict[int, int] = {}
        for name, size in self._axes.changes(sizes).items():
            new_sizes.setdefault(example[name], size)
        self._takes({name: new_sizes.get(size, size) for name, size in example.items()})

    def _takes(self, sizes: Sizes) -> bool:
        """Whether the module runs at these sizes. If so, they are now among the samples."""
        if any(sample.sizes == sizes for sample in self.samples):
            return True
        if sizes in self.rejected or not self._axes.allows(sizes):
            return False
        if not (is_taken := self._add(self._axes.resized(self._request.inputs, sizes))):
            self.rejected.append(sizes)
        return is_taken

    def probe_together(self) -> None:
        """Changes all axes at once. An axis that this leaves untested, and the first at 1, are also changed alone."""
        example = self._axes.example
        if not example:
            return
        for factor, step in _CHANGES:
            sizes = {}
            for turn, (name, axis) in enumerate(self._axes.by_name.items()):
                is_batch = turn == 0 and factor >= 1 and len(example) > 1
                wish = axis.example + 1 if is_batch else int(axis.example * factor) + step * (2 * turn + 1)
                sizes[name] = int(min(max(wish, axis.least, 1), axis.most))
            if math.prod(sizes.values()) <= max(_LARGEST_PROBE * math.prod(example.values()), _SMALL):
                self.probe(sizes)
        self.probe({next(iter(example)): 1})
        self.probe_alone([name for name in example if all(it.sizes[name] == example[name] for it in self.samples)])

    def probe_alone(self, names: Iterable[str]) -> None:
        """Many sizes of one axis at a time, to find which axis a failure belongs to, and which sizes work."""
        example = self._axes.example
        for name in names:
            size = example[name]
            steps = [size + step for step in _STEPS if step <= 2 * size]
            for wish in (*steps, 2 * size, 3 * size, size // 2, size // 4, *(it for it in (8, 4, 2, 1) if it < size)):
                self.probe({name: wish})

    def probe_past(self, bounds: Iterable[tuple[str, int]]) -> None:
        """Sizes just past what a capture took for granted, as it does at a branch on a size."""
        for name, size in bounds:
            if 1 < size <= self._axes.example[name] * _LARGEST_PROBE:
                self.probe({name: size})

    def probe_data(self) -> None:
        """Other values at the example's sizes, for an exporter that may have recorded the example's own."""
        generator = torch.Generator().manual_seed(0)
        for factor in (1.0, -1.0, 0.25, 4.0):
            inputs = [
                x if position in self._request.pinned else _other_data(x, factor, generator)
                for position, x in enumerate(self._request.inputs)
            ]
            self._add(inputs, has_other_data=True)

    def _add(self, inputs: list[Any], has_other_data: bool = False) -> bool:
        try:
            outputs = [it for _, it in self.call(inputs)]
        except Exception:  # the model's own code does not take these inputs
            return False
        if any(map(_has_nan, outputs)) and not any(map(_has_nan, self.samples[0].outputs)):
            return False
        self.samples.append(Sample(inputs, outputs, self._axes.sizes_of(inputs), has_other_data=has_other_data))
        return True


def _other_data(x: Any, factor: float, generator: Any) -> Any:
    """The example's own values in another order, so that they stay in range. A full mask loses its last entries."""
    if not isinstance(x, torch.Tensor) or not x.numel():
        return x
    made = x.flatten()[torch.randperm(x.numel(), generator=generator)].reshape(x.shape)
    if x.is_floating_point() or x.is_complex():
        return made * factor
    if factor < 1 and bool((x == 1).all()):
        made.view(-1)[-2:] = 0
    return made


def _has_nan(array: Any) -> bool:
    return bool((array != array).any())


def copies(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """A module may write into its arguments, and an exporter takes one tensor in two places for one input."""
    return tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs)


@contextmanager
def stateless(module: Any) -> Iterator[None]:
    """A module may update its buffers. The file keeps no state, and the caller's module must not change."""
    saved = [
        (owner, name, it, it.clone()) for owner in module.modules() for name, it in owner.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for owner, name, buffer, content in saved:
            if not torch.equal(buffer, content):
                buffer.detach().copy_(content)
            setattr(owner, name, buffer)


@contextmanager
def _as_traced() -> Iterator[None]:
    """A transformer's fast path, which tracing never takes, gives zeros at padded positions."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return to_numpy(torch.view_as_real(value.resolve_conj()) if value.is_complex() else value)
