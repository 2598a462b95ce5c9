"""From a PyTorch module to a checked model. PyTorch is imported only when `export` is called.

In reading order: `request` (what the user asked for), `nesting` and `axes` (the arguments as flat tensors, and their
dynamic sizes), `attempts` (tries each road), `torch_export` with `opaque_ops` and `torchscript` (the roads), `eager`
and `survey` (what the module and a candidate give at many sizes), `mistranslated` and `size_arithmetic` (what the
exporters get wrong), `guards`, `torch_private`.
"""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from ..api import Result, warned
from ..errors import InputError
from ..options import Keywords, Location, Options

# Keywords of `torch.onnx.export` that have no place here.
_INSTEAD = {
    "f": "pass the path as `output`",
    **dict.fromkeys(("dynamo", "fallback", "operator_export_type"), "each exporter is tried in turn, so drop it"),
    **dict.fromkeys(("export_params", "external_data"), "the weights are always saved, beside the model above 2 GB"),
    "do_constant_folding": "constants are always folded; `optimize` does more",
    "custom_translation_table": "pass a rule for the operator in `rules`",
    "verify": "the result is always checked, unless you pass `no_check`",
    "training": "the module is always exported in eval mode",
}


def export(
    model: Any,
    args: Any = (),
    output: Location | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    **keywords: Unpack[Keywords],
) -> Result:
    """Exports a `torch.nn.Module` or an `ExportedProgram`, rewrites it, and checks it against PyTorch at many sizes.

    The named keywords are those of `torch.onnx.export`. The others, the errors and the warning are those of `rewrite`.
    """
    if importlib.util.find_spec("torch") is None:
        raise InputError("rewriter.export needs PyTorch; install the `torch` extra")
    _refuse_unknown(keywords)
    if opset_version is not None and keywords.setdefault("opset", opset_version) != opset_version:
        raise InputError("opset and opset_version contradict each other; pass one of them")
    from .attempts import export_checked
    from .request import Request

    with_torch: Keywords = {"reference": "torch", **keywords}
    options = Options(**with_torch)
    options.validate()
    request = Request(model, args, kwargs, dynamic_shapes, dynamic_axes, input_names, output_names, options)
    return warned(export_checked(request, output, options))


def _refuse_unknown(keywords: Iterable[str]) -> None:
    for name in (name for name in keywords if name not in Keywords.__annotations__):
        close = difflib.get_close_matches(name, [*Keywords.__annotations__, *export.__annotations__], 1)
        advice = _INSTEAD.get(name) or (f"did you mean `{close[0]}`?" if close else "drop it")
        raise InputError(f"rewriter.export has no keyword `{name}`; {advice}")
