"""Takes nested arguments and results apart into named leaves, and puts arguments together again.

Besides lists, dicts and what is registered with PyTorch, that covers dataclasses and Hugging Face's caches.
"""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..errors import InputError
from .torch_private import pytree

Path = tuple[int | str, ...]

_LAYER_STATES = {"keys": "key", "values": "value", "conv_states": "conv", "recurrent_states": "recurrent"}
_CACHE_PARTS = {"self_attention_cache": "self", "cross_attention_cache": "cross"}


def _from_transformers(value: Any) -> bool:
    return any(kind.__module__ == "transformers.cache_utils" for kind in type(value).__mro__)


def _attributes(value: Any) -> dict[str, str]:
    """The attributes that hold the parts of a dataclass or a cache, each with its name in the model."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: field.name for field in dataclasses.fields(value)}
    if _from_transformers(value):
        names = {**_LAYER_STATES, **_CACHE_PARTS}
        return {attribute: name for attribute, name in names.items() if getattr(value, attribute, None) is not None}
    return {}


def children(value: Any) -> dict[Any, Any] | None:
    """None for a leaf."""
    if value is None or isinstance(value, torch.Tensor | int | float | str | torch.SymInt):
        return None
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if _from_transformers(value) and hasattr(value, "layers"):
        return dict(enumerate(value.layers))
    if attributes := _attributes(value):
        return {name: getattr(value, attribute) for attribute, name in attributes.items()}
    parts, structure = pytree.tree_flatten(value, lambda it: it is not value)
    return None if structure.is_leaf() else dict(enumerate(parts))


def named_leaves(value: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    parts = children(value)
    if parts is None:
        return [(path, value)]
    return [leaf for key, part in parts.items() for leaf in named_leaves(part, (*path, key))]


def with_leaves(value: Any, leaves: Iterator[Any]) -> Any:
    """A copy of `value` that holds `leaves`. A model may extend the copy of a cache, and the user's stays as it is."""
    old = children(value)
    if old is None:
        leaf = next(leaves)
        return copy.copy(leaf) if _from_transformers(leaf) else leaf  # a cache's layer that is still empty
    parts = [with_leaves(part, leaves) for part in old.values()]
    if type(value) in (list, tuple):
        return type(value)(parts)
    if type(value) is dict:
        return dict(zip(old, parts))
    if isinstance(value, tuple):
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    made = copy.copy(value)
    if isinstance(value, Mapping | list):
        for key, part in zip(old, parts):
            made[key] = part
    elif _from_transformers(value) and hasattr(value, "layers"):
        made.layers = parts
    elif attributes := _attributes(value):
        for attribute, part in zip(attributes, parts):
            object.__setattr__(made, attribute, part)  # a dataclass may be frozen
        if _from_transformers(value):
            _follow_state(value, made)
    else:
        return pytree.tree_unflatten(parts, pytree.tree_flatten(value, lambda it: it is not value)[1])
    return made


def _follow_state(old: Any, new: Any) -> None:
    """What a cache keeps beside its tensors must neither be shared with the copy nor go stale in it."""
    if hasattr(old, "is_updated"):
        new.is_updated = dict(old.is_updated)
    if hasattr(old, "cumulative_length") and getattr(old, "keys", None) is not None:
        if isinstance(old.cumulative_length, torch.Tensor) or old.cumulative_length != old.keys.shape[-2]:
            raise InputError(
                f"the cache's {type(old).__name__} counts its tokens apart from its tensors, and a file cannot keep "
                "that count; pass a DynamicCache that is shorter than the sliding window"
            )
        new.cumulative_length = new.keys.shape[-2]
