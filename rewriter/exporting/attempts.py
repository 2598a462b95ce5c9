"""Decides which operators go past PyTorch's exporter, and tries again with others if that does not work."""

import contextlib
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import _patches
from torch.utils import _pytree as pytree

from ..api import Result, run
from ..authoring.dialects import MISTRANSLATED
from ..authoring.registry import Registry
from ..errors import CheckError, InputError, RewriterError, UnsupportedError, first_line
from ..files.loading import quiet
from ..options import Location, Options
from .eager import Eager
from .opaque_ops import Passage, operator_of, tensors_of

_EXPORTERS_OPSET = 18  # the oldest that it writes


@dataclass(frozen=True)
class Request:
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None


def export_checked(request: Request, output: Location | None, options: Options) -> Result:
    if not isinstance(request.model, torch.nn.Module):
        raise InputError(f"rewriter.export takes a torch.nn.Module, not {type(request.model).__name__}")
    if isinstance(request.model, torch.jit.ScriptModule):
        raise InputError(
            "torch.export takes no scripted module; export it with ONNX_ATEN_FALLBACK, and rewrite that file"
        )
    names = [*(request.input_names or ()), *(request.output_names or ())]
    if len(set(names)) < len(names):
        raise InputError("input_names and output_names must all differ")
    if options.inputs is not None or options.expected is not None:
        raise InputError("rewriter.export takes its inputs from `args`, and its expected outputs from the module")
    registry = Registry(options.rules, options.skip)
    with _in_eval_mode(request.model):
        program = _captured(request)
        eager = None if options.no_check else _eager(request, program)
        samples, notes = (eager.samples, eager.notes) if eager else ([], [])
        calls = [node for node in program.graph.nodes if operator_of(node)]
        with_rule = {operator_of(node) for node in calls if registry.rules_for(operator_of(node))}
        foreign = {
            name for node in calls if not (name := operator_of(node)).startswith("aten::") and not _translated(node)
        }
        passed = foreign | {operator_of(node) for node in calls if _needs_us(node, registry)} & with_rule
        declined: set[str] = set()
        first_failure = None
        while True:
            try:
                model = _exported(request, program, passed - declined, options.opset)
                names = [value.name for value in model.graph.inputs]
                inputs = [dict(zip(names, arrays)) for arrays, _ in samples] or None
                expected = [outputs for _, outputs in samples] or None
                settled = replace(options, inputs=inputs, expected=expected, notes=notes)
                return run(model, output, settled, kind="proto")
            except RewriterError as error:
                first_failure = first_failure or error
                blocked = {it.operator for it in error.report.blockers} & passed - declined - foreign
                if isinstance(error, UnsupportedError) and blocked:
                    declined |= blocked  # the exporter may know a form that our rule does not
                elif isinstance(error, CheckError | _ExporterFailed) and not with_rule <= passed:
                    passed |= with_rule  # one of its translations is wrong or missing
                else:
                    raise _explained(first_failure, eager) from first_failure.__cause__
            program = _captured(request)


def _eager(request: Request, program: Any) -> Eager:
    specs = pytree.tree_leaves(request.dynamic_shapes)
    bounded = any(getattr(spec, end, None) is not None for spec in specs for end in ("min", "max"))
    return Eager(request.model, request.args, request.kwargs, program, bounded)


def _explained(error: RewriterError, eager: Eager | None) -> RewriterError:
    if eager is None or not eager.assumed or isinstance(error, UnsupportedError | _ExporterFailed):
        return error
    error.report.notes = []
    error.report.message += (
        f". torch.export captured the module only for some sizes ({eager.assumed[0]}); if those are all that you "
        "need, say so with torch.export.Dim in dynamic_shapes"
    )
    return type(error)(error.report.message, error.report)


class _ExporterFailed(InputError):
    """`torch.onnx.export` raised."""


def _translated(node: Any) -> bool:
    from onnxscript.function_libs.torch_lib import ops, registration  # noqa: F401  (importing `ops` registers them)

    return node.target.name() in registration.default_registry


def _needs_us(node: Any, registry: Registry) -> bool:
    operator = operator_of(node)
    is_complex = any(tensor.is_complex() for it in (node, *node.all_input_nodes) for tensor in tensors_of(it))
    users_own = any(map(registry.was_given, registry.rules_for(operator)))
    return is_complex or users_own or operator.startswith(MISTRANSLATED) or not _translated(node)


@contextlib.contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Silent, and with an example size of 1 left dynamic, as in `torch.onnx.export` itself."""
    with (
        torch.fx.experimental._config.patch(backed_size_oblivious=True),
        warnings.catch_warnings(action="ignore"),
        quiet("torch.onnx", "torch.export", "onnxscript", "onnx_ir"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


def _captured(request: Request) -> Any:
    dims = pytree.tree_map(lambda it: torch.export.Dim.DYNAMIC if isinstance(it, str) else it, request.dynamic_shapes)
    try:
        # These two keep a recurrent layer's length dynamic.
        with (
            _tracing(),
            _patches.register_lstm_while_loop_decomposition(),
            _patches.register_gru_while_loop_decomposition(),
        ):
            program = torch.export.export(
                request.model, request.args, request.kwargs, dynamic_shapes=dims, strict=False
            )
            return program.run_decompositions({})  # only removes in-place operators
    except Exception as error:  # the model's own code
        raise InputError(f"torch.export cannot capture the model: {_gist(error)}") from error


def _gist(error: Exception) -> str:
    """Without PyTorch's advice on its own logging."""
    lines = [re.sub(r"(For more information|If you're using).*", "", line) for line in str(error).splitlines()]
    return first_line(ValueError(" ".join(itertools.takewhile(str.strip, lines)) or error))


def _exported(request: Request, program: Any, passed: set[str], opset: int | None) -> Any:
    passage = Passage()
    try:
        with _tracing():
            passage.divert(program, passed)
            exported = torch.onnx.export(
                program,
                dynamic_shapes=request.dynamic_shapes,
                input_names=request.input_names,
                output_names=request.output_names,
                opset_version=opset and max(opset, _EXPORTERS_OPSET),
                verbose=False,
            )
    except Exception as error:
        raise _ExporterFailed(f"PyTorch's exporter fails: {first_line(error.__cause__ or error)}") from error
    passage.restore(exported.model)
    return exported.model
