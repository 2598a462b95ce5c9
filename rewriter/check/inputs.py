"""Makes inputs for a model: sizes that it may accept, and values that tell a wrong rule from a right one."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import limits
from ..errors import InputError
from ..files.samples import is_sequence
from ..graph.nodes import Array, Dim, Value, declared_dim, is_float, shown
from ..graph.traits import MOVERS
from ..graph.traversal import all_nodes
from ..passes.records import Legalized
from .decoder_inputs import STEPS, Decoder

Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]

# The batch, and sizes for the other dynamic axes in turn. Unequal, odd and small ones come first.
_SIZES = (
    *((2, (13, 18, 11)), (3, (37, 22, 29)), (2, (64, 96, 32)), (3, (96, 64, 32)), (2, (64,)), (3, (32,))),
    *((2, (7, 5, 6)), (4, (4,)), (3, (3,)), (2, (2,)), (2, (160, 224)), (2, (224,)), (2, (256,)), (2, (4000,))),
    *((3, (6400,)), (1, (64, 96, 32)), (1, (13, 18, 11)), (1, (224,)), (1, (512,)), (1, (640,)), (1, (1,))),
)
_SEARCHED_ELEMENTS = 2**23
_SMALL_IMAGE = 64  # below this side, a classifier's last layers have no pixels left, which only some runtimes bear
_SCALINGS, _DEEPEST = ("Add", "Div", "Mul", "Sub"), 4  # that may stand between an input and its first layer
_WITHOUT_A_BOUND = 8
_FAMILIES = 4  # of the inputs that share the name of an axis, this many are tried apart
_ITEMS = (3, 2, 1)  # of a sequence, for each kind of input
_WORDS = ("the", "Cat", "sat on", "a mat", "déjà vu", "7", "")
_NUMERALS = ("0", "1", "2", "7", "42")  # for a model that casts its strings


def _positive_definite(random: np.random.Generator, shape: tuple[int, ...]) -> Any:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        return random.uniform(1, 3, shape)
    factor = random.standard_normal(shape)
    return factor @ factor.swapaxes(-1, -2) / max(shape[-1], 1) + np.eye(shape[-1])


PROBES: tuple[Draw, ...] = (
    lambda random, shape: random.standard_normal(shape, np.float32),
    lambda random, shape: random.uniform(0.02, 0.98, shape),
    _positive_definite,
)


def _declared(given: ir.Value, value: Value) -> Value:
    """The tensor, or an item of the sequence. Axes that the user gave one name get one size."""
    if value.dtype is None and given.dtype:
        dims = [(declared_dim(dim), f"{given.name}[{axis}]") for axis, dim in enumerate(given.shape or ())]
        shape = tuple(dim if isinstance(dim, int) or dim else unnamed for dim, unnamed in dims)
        return Value(given.dtype.numpy(), None if given.shape is None else shape)
    return Value(value.dtype, value.shape and tuple(shown(dim) or dim for dim in value.shape))


def _one_longer(array: Array, axis: int) -> Array:
    widths = [(0, int(it == axis)) for it in range(array.ndim)]
    return np.pad(array, widths, "edge") if array.size else np.pad(array, widths)


class CannotGenerate(Exception):
    """The model's inputs are of a kind or a size that cannot be made up."""


class Generator:
    def __init__(self, legalized: Legalized, shapes: Mapping[str, Sequence[int]], seed: int) -> None:
        self._legalized, self._random = legalized, np.random.default_rng(seed)
        self._inputs = {
            it: _declared(it, legalized.values[it]) for it in legalized.model.graph.inputs if not it.is_initializer()
        }
        self._shapes = {value: tuple(shapes[str(value.name)]) for value in self._inputs if value.name in shapes}
        self._pinned: dict[Dim, int] = {}
        self.rounds_to_half = False
        self._decoder = Decoder.among({str(it.name): new.shape or () for it, new in self._inputs.items()})
        for value, shape in self._shapes.items():
            declared = self._inputs[value].shape
            fits = declared is None or len(declared) == len(shape)
            for dim, size in zip(declared or (), shape):
                fits &= size >= 0 and (isinstance(dim, str) or size == dim)
                self._pinned.setdefault(dim, size)
            if not fits:
                raise InputError(
                    f"--shape: {list(shape)} does not fit the input {value.name}, declared as {value.shape}"
                )

    @property
    def has_sizes_to_choose(self) -> bool:
        dims = (dim for value, new in self._inputs.items() if value not in self._shapes for dim in new.shape or ())
        return any(isinstance(dim, str) and dim not in self._pinned for dim in dims)

    def has_a_small_image(self, feeds: Mapping[str, Any]) -> bool:
        """Whether we chose sizes below those that the model is likely to be for."""
        for value, new in self._inputs.items():
            sides = (new.shape or ())[-2:] if len(new.shape or ()) > 3 and value not in self._shapes else ()
            are_chosen = sides and all(isinstance(dim, str) and dim not in self._pinned for dim in sides)
            if are_chosen and min(np.shape(feeds[str(value.name)])[-2:]) < _SMALL_IMAGE:
                return True
        return False

    def candidates(self) -> Iterator[Iterator[dict[str, Any]]]:
        """For each set of sizes, inputs of several kinds, to be tried until the model accepts one."""
        seen: list[dict[ir.Value, tuple[int, ...]]] = []
        for shapes, sizes in self._all_shapes():
            elements = sum(map(math.prod, shapes.values()))
            if elements > limits.GENERATED_ELEMENTS and not seen:
                raise CannotGenerate(f"its inputs have more than {limits.GENERATED_ELEMENTS} elements, the limit")
            if shapes not in seen and (not seen or elements <= _SEARCHED_ELEMENTS):
                seen.append(shapes)
                yield self._kinds(shapes, sizes)
        if len(seen) == 1:
            yield self._kinds(seen[0], self._sizes(*_SIZES[0]))

    def at(self, batch: int, size: int) -> dict[str, Any]:
        """Inputs whose other dynamic axes all have this size."""
        sizes = self._sizes(batch, [size])
        return next(self._kinds(self._shapes_for(sizes), sizes))

    def with_axes_apart(self, feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """`feeds`, each time with one more element on an axis that has the name of another input's.

        Exporters reuse names, as for an encoder's output and the cache of it, and some runtimes take that as a promise.
        """
        places: dict[Dim, dict[str, list[tuple[str, int]]]] = {}
        for value, new in self._inputs.items():
            family = re.sub(r"\d+|key|value", "", str(value.name)) if self._decoder else str(value.name)
            for axis, dim in enumerate(new.shape or ()):
                if axis and isinstance(dim, str) and dim not in self._pinned and not is_sequence(value.type):
                    places.setdefault(dim, {}).setdefault(family, []).append((str(value.name), axis))
        for families in places.values():
            for members in list(families.values())[1:_FAMILIES]:
                longer = dict(feeds)
                for name, position in members:
                    longer[name] = _one_longer(longer[name], position)
                yield longer

    def _shapes_for(self, sizes: dict[Dim, int]) -> dict[ir.Value, tuple[int, ...]]:
        return {value: self._shape(value, new, sizes) for value, new in self._inputs.items()}

    def _all_shapes(self) -> Iterator[tuple[dict[ir.Value, tuple[int, ...]], dict[Dim, int]]]:
        for step in STEPS if self._decoder else ():
            sizes = self._sizes(step.batch, _SIZES[0][1])
            usual = {str(value.name): self._shape(value, new, sizes) for value, new in self._inputs.items()}
            named = self._decoder.shapes(step, usual, self._pinned) if self._decoder else usual
            yield {value: named[str(value.name)] for value in self._inputs}, sizes
        for batch, others in _SIZES:
            sizes = self._sizes(batch, others)
            yield self._shapes_for(sizes), sizes

    def _kinds(self, shapes: dict[ir.Value, tuple[int, ...]], sizes: dict[Dim, int]) -> Iterator[dict[str, Any]]:
        fixed = self._decoder.arrays({str(it.name): shape for it, shape in shapes.items()}) if self._decoder else {}
        for kind in range(len(PROBES)):
            feeds: dict[str, Any] = {}
            for value, shape in shapes.items():
                name, draw = str(value.name), functools.partial(self._array, value, shape, kind, sizes)
                array = draw()
                feeds[name] = fixed.get(name, array).astype(array.dtype, copy=False)
                if is_sequence(value.type):
                    feeds[name] = [array, *(draw() for _ in range(_ITEMS[kind] - 1))]
            yield feeds

    def _sizes(self, batch: int, others: Sequence[int]) -> dict[Dim, int]:
        """Axes that count the same things often have different names, so a size goes by its axis, not by its name."""
        sizes = dict(self._pinned)
        for new in self._inputs.values():
            dynamic = [(axis, dim) for axis, dim in enumerate(new.shape or ()) if isinstance(dim, str)]
            for turn, dim in enumerate(dim for axis, dim in dynamic if axis):
                sizes.setdefault(dim, others[turn % len(others)])
        for new in self._inputs.values():
            sizes.update((dim, batch) for dim in (new.shape or ())[:1] if isinstance(dim, str) and dim not in sizes)
        for value, new in self._inputs.items():
            for axis, size in self._demanded(value).items():
                if new.shape and -len(new.shape) <= axis < len(new.shape) and new.shape[axis] not in self._pinned:
                    sizes[new.shape[axis]] = size
        return sizes

    def _demanded(self, value: ir.Value, depth: int = 0) -> dict[int, int]:
        """Sizes that a weight leaves no choice about."""
        found: dict[int, int] = {}
        for user, position in value.uses():
            if user.op_type in ("Cast", "Identity") or (user.op_type in _SCALINGS and position == 0):
                found |= self._demanded(user.outputs[0], depth + 1) if depth < _DEEPEST else {}
            weight = self._legalized.values.get(user.inputs[1]) if position == 0 and len(user.inputs) > 1 else None  # type: ignore[arg-type]
            shape: Any = weight.shape if isinstance(weight, Value) and weight.count else ()
            if user.op_type == "Conv" and len(shape) > 2:
                found[1] = shape[1] * (user.attributes.get_int("group") or 1)
            elif user.op_type == "MatMul" and len(shape) > 1:
                found[-1] = shape[-2]
            elif user.op_type == "GroupQueryAttention" and position in (3, 4) and len(user.outputs) == 3:
                # Builders leave the depth of a cache open. It is that of the heads.
                result = self._legalized.values.get(user.outputs[0])
                if isinstance(result, Value) and result.shape and isinstance(width := result.shape[-1], int):
                    found[-1] = width // (user.attributes.get_int("num_heads") or 1)
        return found

    def _shape(self, value: ir.Value, new: Value, sizes: dict[Dim, int]) -> tuple[int, ...]:
        if new.dtype is None:
            raise CannotGenerate(f"the input {value.name} is neither a tensor nor a sequence of tensors")
        if new.shape is None and value not in self._shapes:
            raise CannotGenerate(f"the input {value.name} has no declared rank")
        return self._shapes.get(value) or tuple(dim if isinstance(dim, int) else sizes[dim] for dim in new.shape or ())

    def _array(self, value: ir.Value, shape: tuple[int, ...], kind: int, sizes: dict[Dim, int]) -> Array:
        dtype, name, random = np.dtype(self._inputs[value].dtype), str(value.name).lower(), self._random
        if dtype.kind == "O":
            return self._strings(shape, kind)
        if "mask" in name and shape and kind == 0:  # a padded batch, in which no row is all padding
            lengths = random.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))
            array: Any = np.arange(shape[-1]) < lengths
        elif is_float(dtype) or dtype.kind == "c":
            array = PROBES[kind](random, shape)
            array = np.float16(array) if self.rounds_to_half else array
        elif dtype.kind == "b":
            array = random.random(shape) < 0.6
        else:
            bound = self._bound(value, sizes) or (256 if dtype.name == "uint8" else _WITHOUT_A_BOUND)
            array = random.integers((0, 0, 1)[kind], (bound, min(bound, 2), 2)[kind], shape)
            if len(shape) == 1 and shape[0] and (kind == 1 or "offset" in name):  # where each bag or segment starts
                array = np.sort(array) - array.min()
        return np.asarray(array).astype(dtype)

    def _strings(self, shape: tuple[int, ...], kind: int) -> Array:
        """Mostly words that the model knows. Later kinds suit a model that refuses others, or wants numbers."""
        known = self._vocabulary or _WORDS
        others = (_WORDS, known, _NUMERALS)[kind]
        drawn = [self._random.choice(np.array(it, object), shape) for it in (known if kind < 2 else others, others)]
        return np.where(self._random.random(shape) < 0.75, *drawn).astype(object)

    @functools.cached_property
    def _vocabulary(self) -> list[str]:
        """The keys of the model's encoders and vectorisers."""
        attributes = (it for node in all_nodes(self._legalized.model.graph) for it in node.attributes.values())
        lists = (
            it.value for it in attributes if it.name in ("keys_strings", "cats_strings", "pool_strings", "stopwords")
        )
        return [word for words in lists for word in words if isinstance(word, str)]

    def _bound(self, value: ir.Value, sizes: dict[Dim, int]) -> int | None:
        """The length of the shortest axis that an integer input indexes."""
        bounds, pending, seen = [], [value], {value}
        while pending:
            for user, position in pending.pop().uses():
                data = self._legalized.values.get(user.inputs[0]) if position else None  # type: ignore[arg-type]
                indexes = user in self._legalized.rewrites or user.op_type.startswith(("Gather", "Scatter"))
                if indexes and isinstance(data, Value) and data.shape:
                    dim = data.shape[(user.attributes.get_int("axis") or 0) % len(data.shape)]
                    bounds.append(dim if isinstance(dim, int) else sizes.get(shown(dim) or dim, 2))
                elif (user.op_type in MOVERS or user.op_type in ("Cast", "SequenceConstruct")) and not data:
                    pending += [output for output in user.outputs if output not in seen]
                    seen.update(user.outputs)
        return max(1, min(bounds)) if bounds else None
