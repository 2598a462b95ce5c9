"""Every private name of PyTorch that `export` needs. None has a public equal, and a missing one gets a message."""

import contextlib
import functools
import io
import math
import operator
import os
import pkgutil
import warnings
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import symbolic_shapes

from ..errors import InputError
from ..files.loading import quiet


def _private(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise InputError(
            f"rewriter.export needs {name}, which PyTorch {torch.__version__} lacks; it works with PyTorch 2.14"
        ) from None


pytree = _private("torch.utils._pytree")
_OPERATOR = _private("torch._ops.OpOverload")
_SETTINGS = _private("torch.fx.experimental._config")
_FLAGS = _private("torch.onnx._internal.exporter._flags")
_DYNAMOS_CONSTANTS = _private("torch._dynamo.variables.torch.tracing_state_functions")
_INTERPRET = _private("torch.utils._sympy.interp.sympy_interp")
_IN_PYTHON = _private("torch.utils._sympy.reference.PythonReferenceAnalysis")
_DYNAMIC_LENGTHS = [
    _private(f"torch.export._patches.register_{layer}_while_loop_decomposition") for layer in ("lstm", "gru")
]
_private("torch.fx.experimental._config.backed_size_oblivious")
_private("torch.onnx._internal.exporter._flags._is_onnx_exporting")
_private("torch.ops.aten.add.Tensor._schema")


class _OtherFiles:
    """All but the model's own code. With it, a capture records the model's line for an assumption, not PyTorch's."""

    def __contains__(self, file: str) -> bool:
        folders = (os.path.dirname(it) + os.sep for it in (torch.__file__, __file__))
        return file.startswith((*folders, contextlib.__file__, functools.__file__, "<"))


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of `frames` that is in the model's own code."""
    files = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((f"{file}:{line}" for file, line in files if file not in _OtherFiles()), "")


def evaluated(formula: Any, sizes: dict[Any, Any]) -> Any:
    """A symbolic size, computed in Python's own arithmetic from a value for each of its symbols."""
    return formula if isinstance(formula, int) else _INTERPRET(_Arithmetic, sizes, formula)


class _Arithmetic(_IN_PYTHON):  # type: ignore[misc, valid-type]
    """PyTorch's own lacks these two."""

    trunc_to_int = staticmethod(lambda x, dtype: math.trunc(x))
    int_truediv = staticmethod(operator.truediv)


def schema_of(target: Any) -> Any:
    """None for anything but an operator."""
    return target._schema if isinstance(target, _OPERATOR) else None


@contextlib.contextmanager
def silently() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        quiet("torch.onnx", "torch.export", "torch.fx", "torch._dynamo", "torch._subclasses", "onnxscript", "onnx_ir"),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield


@contextlib.contextmanager
def as_in_onnx_export() -> Iterator[None]:
    """What `torch.onnx.export` sets up around a capture: `is_in_onnx_export()` is true, and neither an example size
    of 1 nor a recurrent layer's length becomes static.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_SETTINGS.patch(backed_size_oblivious=True))
        stack.enter_context(mock.patch.object(_FLAGS, "_is_onnx_exporting", True))
        stack.enter_context(mock.patch.dict(_DYNAMOS_CONSTANTS(), {torch.onnx.is_in_onnx_export: True}))
        stack.enter_context(mock.patch.object(symbolic_shapes, "uninteresting_files", _OtherFiles, create=True))
        for patch in _DYNAMIC_LENGTHS:
            stack.enter_context(patch())
        yield


def tracing_unpools() -> Any:
    """`max_unpool` hands a traced size to this check, which takes only a bool."""
    return mock.patch.object(torch, "_check_value", lambda *_, **__: None, create=True)
