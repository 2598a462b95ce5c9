"""What the module itself gives: on the example, and on the example stretched to other sizes."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..check.pytorch import to_numpy
from ..errors import first_line

# A factor and a step for each dynamic size. A step grows with the axis, so that square inputs stop being square.
_CHANGES = ((1, 1), (1, 2), (1, 8), (1, 32), (2, 0), (1, -1), (0.5, 0))

Sample = tuple[list[Any], list[Any]]  # inputs and outputs


def eager_samples(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], program: Any
) -> tuple[list[Sample], list[str]]:
    """The samples, and what the report should say about them."""
    given, structure = pytree.tree_flatten((args, kwargs))
    places = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    traced = [places[spec.arg.name] for spec in specs]

    def sample(inputs: list[Any], module: Any) -> Sample:
        args, kwargs = pytree.tree_unflatten(
            [it.clone() if isinstance(it, torch.Tensor) else it for it in inputs], structure
        )
        with torch.no_grad():
            outputs = [it for it in pytree.tree_leaves(module(*args, **kwargs)) if it is not None]
        fed = [it for it, fake in zip(inputs, traced) if isinstance(fake, torch.Tensor | torch.SymInt)]
        return [_array(it) for it in fed], [_array(it) for it in outputs]

    samples, notes = [sample(given, model)], list[str]()
    sizes = [
        size.node
        for it in traced
        if isinstance(it, torch.Tensor)
        for size in it.shape
        if isinstance(size, torch.SymInt)
    ]
    symbols = list(dict.fromkeys(symbol for size in sizes for symbol in sorted(size.expr.free_symbols, key=str)))
    if not symbols:
        return samples, notes
    example = sizes[0].shape_env.backed_var_to_val
    guarded = program.module()
    for factor, step in _CHANGES:
        values = {}
        for turn, symbol in enumerate(symbols):
            wish = (
                int(example[symbol] * factor) + step * (2 * turn + 1)
                if turn or factor != 1 or len(symbols) == 1
                else example[symbol] + 1
            )
            allowed = program.range_constraints.get(symbol)
            values[symbol] = max(1, wish if allowed is None else min(max(wish, allowed.lower), allowed.upper))
        inputs = [
            _stretched(it, fake, values) if isinstance(it, torch.Tensor) else it for it, fake in zip(given, traced)
        ]
        try:
            other = sample(inputs, model)
        except Exception:  # the model's own code does not take these sizes
            continue
        try:
            sample(inputs, guarded)
        except Exception as error:
            notes = [f"torch.export captured only some of the sizes that the module takes: {first_line(error)}"]
            continue
        return [*samples, other], notes
    return samples, [
        *notes,
        "the module ran on no other sizes that were tried, so only the example's were compared with it",
    ]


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
