"""From a PyTorch module to a checked model. PyTorch is imported only when `export` is called."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ..api import Result, warned
from ..errors import InputError
from ..options import Keywords, Location, Options


def export(
    model: Any,
    args: Any = (),
    output: Location | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """Exports a `torch.nn.Module` in eval mode, rewrites it, and checks it against the module at two sets of sizes.

    `dynamic_shapes` is that of `torch.onnx.export`. Other keywords, errors and warnings are those of `rewrite`.
    """
    if importlib.util.find_spec("torch") is None:
        raise InputError("rewriter.export needs PyTorch; install the `torch` extra")
    from .attempts import Request, export_checked

    given = tuple(args) if isinstance(args, tuple | list) else (args,)
    request = Request(model, given, dict(kwargs or {}), dynamic_shapes, input_names, output_names)
    with_torch: Keywords = {"reference": "torch", **keywords}
    return warned(export_checked(request, output, Options(**with_torch)))
