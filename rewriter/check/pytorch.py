"""Calls the PyTorch operator that a node stands for. Only `--reference torch` and the test helper import this."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ..authoring.binding import each
from ..authoring.dialects import TORCH_TYPES, Call, out_of_place
from ..errors import first_line
from ..runtimes.failures import CannotLoad, Rejected
from .original import Fetch

# The operators that a file names without their namespace.
_NAMESPACES = ("aten", "torchvision")


def to_torch(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array))


def to_numpy(tensor: Any) -> Any:
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ir.DataType.BFLOAT16.numpy())
    return tensor.numpy()


def call_operator(call: Call, fetch: Fetch) -> Any:
    def argument(value: ir.Value) -> Any:
        # The exporter writes a Python number as a 64-bit scalar constant.
        array, producer = fetch(value), value.producer()
        constant = value.is_initializer() or (producer is not None and producer.op_type == "Constant")
        return array.item() if constant and array.shape == () and array.dtype.itemsize == 8 else array

    return call_by_name(call.operator, each(call.arguments, argument, ir.Value), call.attributes)


def call_by_name(operator: str, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Tries each overload whose schema the arguments fit, the closest fit first."""
    namespace, _, name = out_of_place(operator).rpartition("::")
    spaces = [getattr(torch.ops, it) for it in (_NAMESPACES if namespace in ("", "aten") else [namespace])]
    packet = next((getattr(space, name) for space in spaces if hasattr(space, name)), None)
    fits = []
    for overload in (getattr(packet, it) for it in packet.overloads()) if packet is not None else ():
        try:
            fits.append((*_bound(overload._schema, list(arguments), dict(attributes)), overload))
        except (TypeError, ValueError, IndexError):
            continue
    failures = []
    for _, args, kwargs, overload in sorted(fits, key=lambda fit: fit[0]):
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                return each(overload(*args, **kwargs), to_numpy, torch.Tensor)
        except Exception as error:  # PyTorch raises many types for arguments that it rejects
            failures.append(error)
    if not failures or isinstance(failures[0], NotImplementedError):  # PyTorch's way to say it lacks the kernel
        raise CannotLoad(f"this PyTorch has no {operator} with such arguments")
    raise Rejected(f"PyTorch rejects the arguments of {operator}: {first_line(failures[0])}")


def _bound(schema: Any, rest: list[Any], named: dict[str, Any]) -> tuple[int, list[Any], dict[str, Any]]:
    """How far the arguments had to be bent, and the arguments."""
    bent, args, kwargs = 0, [], {}
    for formal in schema.arguments:
        if formal.is_out:
            raise TypeError
        if formal.name in named or rest:
            value, cost = _converted(
                named.pop(formal.name) if formal.name in named else rest.pop(0), str(formal.real_type)
            )
            bent += cost
        elif formal.has_default_value():
            value = formal.default_value
            if formal.kwarg_only or not named:
                continue
        else:
            raise TypeError
        if formal.kwarg_only:
            kwargs[formal.name] = value
        else:
            args.append(value)
    if named or any(value is not None for value in rest):
        raise TypeError
    # TorchScript's builtins on plain numbers share these names.
    return bent + 100 * ("Tensor" not in str(schema)), args, kwargs


def _converted(value: Any, kind: str) -> tuple[Any, int]:
    if kind.startswith("Optional["):
        return (None, 0) if value is None else _converted(value, kind[9:-1])
    if value is None:
        raise TypeError
    is_array = isinstance(value, np.ndarray | np.generic)
    if kind.startswith("List["):
        if is_array and ("Tensor" in kind or value.ndim > 1):
            raise TypeError
        is_list = isinstance(value, list | tuple) or (is_array and value.ndim == 1)
        items = [
            _converted(it, kind[5:-1]) for it in (value.ravel().tolist() if is_array else value if is_list else [value])
        ]
        return [item for item, _ in items], max((cost for _, cost in items), default=0) + 2 * (not is_list)
    if kind == "Tensor":
        if isinstance(value, str | list | tuple):
            raise TypeError
        return (to_torch(value), 0) if is_array else (to_torch(np.array(value)), 3)
    if kind in ("str", "Device"):
        if not isinstance(value, str):
            raise TypeError
        return ("cpu" if kind == "Device" else value), 0
    number: Any = value.item() if is_array else value
    if type(number) not in (bool, int, float, complex):
        raise TypeError
    cost = (1 + value.ndim) if is_array else 0
    if kind in ("number", "float"):
        return number, cost
    if number != int(number) or kind not in ("int", "SymInt", "bool", "ScalarType", "Layout", "MemoryFormat"):
        raise TypeError
    cost += isinstance(number, bool) != (kind == "bool")
    if kind == "ScalarType":
        return getattr(torch, str(TORCH_TYPES[int(number)]), None), cost
    return (bool(number) if kind == "bool" else None if kind in ("Layout", "MemoryFormat") else int(number)), cost
