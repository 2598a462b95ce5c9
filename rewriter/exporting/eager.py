"""What the module itself gives: on the example, and on the example stretched to other sizes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..check.pytorch import to_numpy
from ..errors import first_line

# A factor and a step for each dynamic size. A step grows with the axis, so that square inputs stop being square.
_CHANGES = ((1, 1), (1, 2), (1, 8), (1, 32), (2, 0), (1, -1), (0.5, 0))
_ENOUGH = 3
_LARGEST_PROBE = 16  # times the example's size

Sample = tuple[list[Any], list[Any]]  # inputs and outputs


class Eager:
    """`assumed` holds what torch.export took for granted about sizes, although the module takes others too."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], program: Any, bounded: bool) -> None:
        """`bounded` says that the user limited the sizes, so that those outside the program's ranges do not count."""
        self._model, self._ranges = model, program.range_constraints
        self._given, self._structure = pytree.tree_flatten((args, kwargs))
        places = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        specs = program.graph_signature.input_specs
        self._traced = [places[spec.arg.name] for spec in specs if spec.kind.name == "USER_INPUT"]
        self.samples: list[Sample] = [self._sample(model, self._given)]
        self.assumed: list[str] = []
        shapes = [it.shape for it in self._traced if isinstance(it, torch.Tensor)]
        sizes = [size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
        self._example = {
            symbol: int(size.shape_env.backed_var_to_val[symbol])
            for size in sizes
            for symbol in sorted(size.expr.free_symbols, key=str)
        }
        if self._example:
            captured = program.module()
            for sizes_to_try in (self._changed(), *(() if bounded else ([it] for it in self._outside()))):
                self._add(iter(sizes_to_try), captured)

    @property
    def notes(self) -> list[str]:
        if self._example and len(self.samples) == 1:
            return ["the module ran on no other sizes that were tried, so it was compared only on the example's"]
        return [f"torch.export assumed this, yet a size that breaks it agreed too: {it}" for it in self.assumed]

    def _add(self, candidates: Iterator[dict[Any, int]], captured: Any) -> None:
        """Takes the first sizes that the module accepts, and more until the captured program accepts them too."""
        for sizes in candidates:
            pairs = zip(self._given, self._traced)
            inputs = [_stretched(x, fake, sizes) if isinstance(x, torch.Tensor) else x for x, fake in pairs]
            try:
                self.samples.append(self._sample(self._model, inputs))
            except Exception:  # the model's own code does not take these sizes
                continue
            try:
                self._sample(captured, inputs)
                return
            except Exception as error:
                self.assumed = list(dict.fromkeys([*self.assumed, first_line(error)]))
            if len(self.samples) > _ENOUGH:
                return

    def _changed(self) -> Iterator[dict[Any, int]]:
        for factor, step in _CHANGES:
            sizes = {}
            for turn, (symbol, size) in enumerate(self._example.items()):
                is_batch = not turn and factor == 1 and len(self._example) > 1
                wish = size + 1 if is_batch else int(size * factor) + step * (2 * turn + 1)
                allowed = self._ranges.get(symbol)
                sizes[symbol] = max(1, wish if allowed is None else min(max(wish, allowed.lower), allowed.upper))
            yield sizes

    def _outside(self) -> Iterator[dict[Any, int]]:
        """Just past each bound that torch.export found, as it does for a branch on a size."""
        for symbol, size in self._example.items():
            if (allowed := self._ranges.get(symbol)) is not None:
                past = (allowed.lower - 1, allowed.upper + 1)
                yield from ({**self._example, symbol: int(it)} for it in past if 1 < it <= size * _LARGEST_PROBE)

    def _sample(self, module: Any, inputs: list[Any]) -> Sample:
        copies = [it.clone() if isinstance(it, torch.Tensor) else it for it in inputs]
        args, kwargs = pytree.tree_unflatten(copies, self._structure)
        with torch.no_grad(), _as_traced(), _stateless(module):
            outputs = [it for it in pytree.tree_leaves(module(*args, **kwargs)) if it is not None]
        fed = [it for it, fake in zip(inputs, self._traced) if isinstance(fake, torch.Tensor | torch.SymInt)]
        return [_array(it) for it in fed], [_array(it) for it in outputs]


@contextmanager
def _stateless(module: Any) -> Iterator[None]:
    """A module may update its buffers. The file keeps no state, and the caller's module must not change."""
    saved = [
        (owner, name, it, it.clone()) for owner in module.modules() for name, it in owner.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for owner, name, buffer, content in saved:
            if not torch.equal(buffer, content):
                buffer.copy_(content)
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


def _stretched(x: Any, fake: Any, values: dict[Any, int]) -> Any:
    """Interpolation keeps what made the example valid: its range, its order, its signs."""
    x = x.detach()
    for axis, size in enumerate(fake.shape):
        if isinstance(size, torch.SymInt):
            old, new = x.shape[axis], int(size.node.expr.subs(values))
            at = torch.linspace(0, old - 1, new, device=x.device)
            below, above = x.index_select(axis, at.floor().long()), x.index_select(axis, at.ceil().long())
            if x.is_floating_point() or x.is_complex():
                # Copies of a single row could not show that rows get mixed up.
                weight = at.frac() if old > 1 else torch.linspace(0, 0.1, new, device=x.device)
                above = above if old > 1 else above / 2
                blend = below + weight.to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)) * (above - below)
                below = torch.where(blend.isfinite(), blend, below)
            x = below
    return x
