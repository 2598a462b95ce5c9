"""Inputs for a language model with a cache, whose token ids, mask, positions and past must agree with each other.

Exporters name these inputs alike, so they are known by name. Shapes and arrays go in and out by input name.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..graph.nodes import Array, Dim, Shape

Sizes = tuple[int, ...]

_TOKENS = re.compile(r"(decoder_)?(input_ids|inputs_embeds)")
_MASK = re.compile(r"(decoder_)?attention_mask")
_CACHE = re.compile(r"past(?!.*(encoder|cross|conv|recurrent|ssm)).*")
_LENGTH = re.compile("seq|len|past")


@dataclass(frozen=True)
class Step:
    batch: int
    past: int
    new: int


# As such a model is used: a prompt on an empty cache, then a token on a filled one. The rest is for stricter models.
STEPS = (Step(2, 0, 7), Step(3, 9, 1), Step(1, 6, 3), Step(1, 0, 7), Step(1, 9, 1))


@dataclass(frozen=True)
class Decoder:
    declared: Mapping[str, Shape]
    tokens: str
    caches: Mapping[str, int]  # each with the axis of its length

    @staticmethod
    def among(declared: Mapping[str, Shape]) -> "Decoder | None":
        named = [name for name, shape in declared.items() if _TOKENS.fullmatch(name) and len(shape) > 1]
        caches = {name: _length_axis(it) for name, it in declared.items() if _CACHE.fullmatch(name) and len(it) > 2}
        return Decoder(declared, named[-1], caches) if named and caches else None

    def shapes(self, step: Step, usual: Mapping[str, Sizes], pinned: Mapping[Dim, int]) -> dict[str, Sizes]:
        """`usual`, with the lengths of this step on each axis that is dynamic and not `pinned`."""
        shapes = dict(usual)

        def resize(name: str, axis: int, size: int) -> int:
            if isinstance(dim := self.declared[name][axis], str):
                sizes = list(shapes[name])
                sizes[axis] = pinned.get(dim, size)
                shapes[name] = tuple(sizes)
            return shapes[name][axis]

        new = resize(self.tokens, 1, step.new)
        past = max(resize(name, axis, step.past) for name, axis in self.caches.items())
        for name, shape in self.declared.items():
            if shape and name == "position_ids":
                resize(name, -1, new)
            elif len(shape) == 2 and _MASK.fullmatch(name):
                resize(name, 1, past + new)
        return shapes

    def arrays(self, shapes: Mapping[str, Sizes]) -> dict[str, Array]:
        """The inputs that follow from the lengths. Each row of the batch is a token shorter than the one before."""
        batch, new = shapes[self.tokens][:2]
        past = max(shapes[name][axis] for name, axis in self.caches.items())
        masks = [name for name, shape in shapes.items() if len(shape) == 2 and _MASK.fullmatch(name)]
        total = min([past + new, *(shapes[name][1] for name in masks)])
        lengths = np.maximum(total - np.arange(batch), new if past else 1)[:, None]
        found = {
            "position_ids": np.maximum(lengths - new, 0) + np.arange(new),
            "seqlens_k": lengths - 1,
            "total_seq_len": total,
            "total_sequence_length": total,
            "use_cache_branch": past > 0,
            **{name: np.arange(shapes[name][1]) < lengths for name in masks},
        }
        return {name: np.resize(it, shapes[name]) for name, it in found.items() if name in shapes}


def _length_axis(shape: Shape) -> int:
    named = [axis for axis, dim in enumerate(shape) if isinstance(dim, str) and _LENGTH.search(dim.lower())]
    return named[0] if named else len(shape) - 2
