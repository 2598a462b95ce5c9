"""The differences between opsets that the schemas do not show: values that were not allowed yet, and changed defaults.

ONNX Runtime and ONNX's checker let many of these pass at an old opset. The runtimes of that time do not.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph.nodes import Array, Shape, Value, constant_value, is_float
from ..graph.pools import below_one_window, strides_of

_NEGATIVE_FROM = 11  # axes and indices
_REDUCTION_FROM = {"add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
_INDICES = {"Gather": 1, "OneHot": 0, "ScatterElements": 1}
_RESIZE_HAS = {"half_pixel_symmetric": range(19, 99), "tf_half_pixel_for_nn": range(11, 13)}


class Misfit(Exception):
    """The call cannot be spelled at this opset. The text names what the opset lacks."""


@dataclass
class Form:
    """A call on its way from the rules' spelling to that of `opset`."""

    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    opset: int

    def value(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def shape(self, position: int = 0) -> Shape | None:
        value = self.value(position)
        return None if value is None else value.shape

    def constant(self, position: int) -> Array | None:
        value = self.value(position)
        return None if value is None else value.constant()

    @property
    def rank(self) -> int | None:
        return None if (shape := self.shape()) is None else len(shape)

    def needs(self, opset: int, what: str, when: object = True) -> None:
        if when and self.opset < opset:
            raise Misfit(f"{self.op_type} {what}".strip())


_BY_HAND: dict[str, Callable[[Form], None]] = {}


def _for(op_types: str) -> Callable[[Callable[[Form], None]], None]:
    return lambda function: _BY_HAND.update(dict.fromkeys(op_types.split(), function))


def respell_by_hand(it: Form) -> None:
    """Changes `it` in place, or raises Misfit."""
    if it.opset < _NEGATIVE_FROM:
        _count_from_the_front(it)
    if by_hand := _BY_HAND.get(it.op_type):
        by_hand(it)


def lost_in_respelling(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], old: int, new: int
) -> str:
    """What a model's own node may rely on at opset `old` that `new` does not promise. Rules never rely on these."""
    if op_type in _INDICES and new < _NEGATIVE_FROM <= old and not (inputs[_INDICES[op_type]] or Value()).is_constant:
        return "negative indices"
    if op_type == "BitShift" and new < 28 <= old:
        return "shifts by the whole width"
    return changed_attribute(op_type, inputs, attributes, old, new)


def changed_attribute(
    op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], old: int, new: int
) -> str:
    """An attribute whose meaning differs between the two opsets. A rule may pass it on, so it is checked there too."""
    if op_type == "ConvTranspose" and new < 11 <= old and _finds_its_own_pads(attributes):
        return "today's way to divide its padding"
    if op_type == "ConvTranspose" and old < 11 <= new and _finds_its_own_pads(attributes):
        return "the old way to divide its padding"
    if op_type.endswith("Pool") and new < 22 <= old and _may_drop_a_window(inputs, attributes):
        return "a last window that is dropped"
    if op_type == "AveragePool" and (old < 19) != (new < 19) and attributes.get("count_include_pad"):
        shape = (inputs[0] or Value()).shape
        return "this divisor for an input below its window" if _may_overhang(shape, attributes) else ""
    return ""


def _may_overhang(shape: Shape | None, attributes: Mapping[str, Any]) -> bool:
    """Whether ONNX Runtime may make up a window for a pool's input that is too short."""
    strides = strides_of(attributes)
    sizes = [size if isinstance(size, int) else 1 for size in shape[2:]] if shape else [1] * len(strides)
    return any(is_short and stride > 1 for is_short, stride in zip(below_one_window(sizes, attributes), strides))


def _finds_its_own_pads(attributes: dict[str, Any]) -> bool:
    return "output_shape" in attributes or attributes.get("auto_pad", "").startswith("SAME")


def _may_drop_a_window(inputs: Sequence[Value | None], attributes: dict[str, Any]) -> bool:
    """Whether at some size of a dynamic axis, `ceil_mode` would start a window past the input."""
    if not attributes.get("ceil_mode") or attributes.get("auto_pad", "NOTSET").startswith("SAME"):
        return False
    kernel = attributes.get("kernel_shape", ())
    n = len(kernel)
    shape = inputs[0] and inputs[0].shape
    is_dynamic = [isinstance(size, str) for size in shape[2:]] if shape else [True] * n
    strides = attributes.get("strides", [1] * n)
    spans = [dilation * (size - 1) for size, dilation in zip(kernel, attributes.get("dilations", [1] * n))]
    pads_after = attributes.get("pads", [0] * 2 * n)[n:]
    axes = zip(is_dynamic, spans, strides, pads_after)
    return any(dynamic and after + stride - 1 > span for dynamic, span, stride, after in axes)


def _count_from_the_front(it: Form) -> None:
    """Old opsets have neither negative axes nor negative indices."""
    is_last = it.op_type in ("OneHot", "TopK", "LpNormalization") and it.attributes.get("axis") == -1
    if "axis" in it.attributes and not is_last:  # for those three, -1 has always been allowed
        (it.attributes["axis"],) = _from_the_front(it, [it.attributes["axis"]])
    if "axes" in it.attributes:
        it.attributes["axes"] = _from_the_front(it, it.attributes["axes"])
    position = _position_of_axes(it.op_type)
    if position and (axes := it.constant(position)) is not None and (axes < 0).any():
        it.inputs[position] = constant_value(np.array(_from_the_front(it, axes.ravel().tolist()), axes.dtype))
    if it.op_type in _INDICES and (indices := it.constant(_INDICES[it.op_type])) is not None:
        it.needs(_NEGATIVE_FROM, "with negative indices", (indices < 0).any())


def _from_the_front(it: Form, axes: Sequence[int]) -> list[int]:
    it.needs(_NEGATIVE_FROM, "with a negative axis", it.rank is None and min(axes, default=0) < 0)
    rank = it.rank or 0
    if it.op_type in ("OneHot", "Unsqueeze"):  # their axes are those of the result
        rank += len(axes)
    return [axis if axis >= 0 else axis + rank for axis in map(int, axes)]


def _position_of_axes(op_type: str) -> int | None:
    if op_type == "Slice":
        return 3
    if op_type in ("Squeeze", "Unsqueeze") or op_type.startswith("Reduce"):
        return 1
    return None


@_for("Softmax LogSoftmax Hardmax")
def _softmax(it: Form) -> None:
    if it.opset < 13:
        last = -1 if it.rank is None else it.rank - 1
        it.needs(13, "along an inner axis", it.attributes.get("axis", -1) not in (-1, last))
        it.needs(_NEGATIVE_FROM, "with a negative axis", last < 0)
        it.attributes.setdefault("axis", last)


@_for("Resize")
def _resize(it: Form) -> None:
    transformation = it.attributes.get("coordinate_transformation_mode", "half_pixel")
    if transformation in _RESIZE_HAS and it.opset not in _RESIZE_HAS[transformation]:
        raise Misfit(f"Resize with {transformation}")
    it.inputs += [None] * (3 - len(it.inputs))
    if it.opset >= 13:
        it.inputs[1:3] = [None if value and value.shape == (0,) else value for value in it.inputs[1:3]]
    elif it.opset >= 11:  # both were required, and could be empty
        it.inputs[1:3] = [value or constant_value(np.empty(0, np.float32)) for value in it.inputs[1:3]]
    else:
        _as_upsample(it, transformation)


def _as_upsample(it: Form, transformation: str) -> None:
    """Before opset 11, only a plain enlargement has one meaning in all runtimes."""
    mode, scales = it.attributes.get("mode", "nearest"), it.constant(2)
    grows = scales is not None and scales.size and (scales >= 1).all()
    is_plain = mode == "linear" or (mode == "nearest" and it.attributes.get("nearest_mode") == "floor")
    has_extras = it.value(3) or it.attributes.get("antialias") or "axes" in it.attributes
    it.needs(11, "in this form", has_extras or not (grows and is_plain and transformation == "asymmetric"))
    assert scales is not None
    it.attributes = {"mode": mode}
    if it.opset >= 9:
        it.inputs[1:] = [it.inputs[2]]
    else:
        it.attributes["scales"] = scales.tolist()
        del it.inputs[1:]


@_for("GridSample")
def _grid_sample(it: Form) -> None:
    it.needs(20, "on volumes", it.rank != 4)
    if it.opset < 20 and (mode := it.attributes.get("mode", "linear")) in ("linear", "cubic"):
        it.attributes["mode"] = f"bi{mode}"


@_for("RoiAlign")
def _roi_align(it: Form) -> None:
    if it.opset < 16:
        it.needs(16, "with half pixels", it.attributes.pop("coordinate_transformation_mode", "") != "output_half_pixel")


@_for("Slice")
def _slice(it: Form) -> None:
    if it.opset < 10 and (steps := it.constant(4)) is not None and (steps == 1).all():
        it.inputs.pop()


@_for("Clip")
def _clip(it: Form) -> None:
    """A missing bound was float32's largest number, also for float64."""
    if it.opset < 11 and (x := it.value(0)) and x.dtype == np.float64:
        it.attributes = {"min": -math.inf, "max": math.inf} | it.attributes


@_for("Pad")
def _pad(it: Form) -> None:
    it.needs(19, "that wraps", it.attributes.get("mode") == "wrap")


@_for("Split")
def _split(it: Form) -> None:
    if it.opset >= 18:
        if not it.value(1) and "split" not in it.attributes:
            it.attributes["num_outputs"] = it.outputs
    elif parts := it.attributes.pop("num_outputs", None):
        size = None if (shape := it.shape()) is None else shape[it.attributes.get("axis", 0)]
        it.needs(18, "with a shorter last part", not isinstance(size, int) or size % parts)


@_for("Reshape")
def _reshape(it: Form) -> None:
    if it.opset < 14 and (shape := it.constant(1)) is not None and shape.all():
        it.attributes.pop("allowzero", None)


@_for(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def _reduce(it: Form) -> None:
    if it.opset < (13 if it.op_type == "ReduceSum" else 18) and it.value(1):
        if it.shape(1) == (0,):
            it.inputs.pop()
        elif it.constant(1) is not None:
            it.attributes.pop("noop_with_empty_axes", None)


@_for("DFT")
def _dft(it: Form) -> None:
    if it.opset < 20 and len(it.inputs) < 3 and it.rank:
        it.attributes.setdefault("axis", it.rank - 2)


@_for("Gemm")
def _gemm(it: Form) -> None:
    it.needs(11, "without a bias", not it.value(2))
    it.needs(29, "on other than a matrix", it.rank not in (2, None))


@_for("ScatterElements ScatterND")
def _scatter(it: Form) -> None:
    reduction = it.attributes.get("reduction", "none")
    it.needs(_REDUCTION_FROM.get(reduction, 0), f"that reduces by {reduction}")
    it.needs(29, "without coordinates", it.op_type == "ScatterND" and (it.shape(1) or ())[-1:] == (0,))


@_for("Max Mean Min Sum")
def _variadic(it: Form) -> None:
    it.needs(8, "that broadcasts", len({value and value.shape for value in it.inputs}) > 1)


@_for("Mod")
def _mod(it: Form) -> None:
    dtype = (it.value(0) or Value()).dtype
    it.needs(28, "of floats with fmod=0", dtype is not None and is_float(dtype) and not it.attributes.get("fmod"))


@_for("Cast CastLike")
def _cast(it: Form) -> None:
    """These two attributes concern only the 8-bit floats."""
    like = (it.value(1) or Value()).dtype
    to = onnx.TensorProto.DataType.Name(it.attributes["to"]) if "to" in it.attributes else str(like)
    for name, since in (("saturate", 19), ("round_mode", 24)):
        if it.opset < since and not to.lower().startswith("float8"):
            it.attributes.pop(name, None)


@_for("Dropout")
def _dropout(it: Form) -> None:
    it.needs(12, "with a mask", it.outputs > 1)


@_for("BatchNormalization")
def _batch_normalization(it: Form) -> None:
    if it.outputs > 1 and (it.opset >= 14) != bool(it.attributes.get("training_mode")):
        raise Misfit("BatchNormalization in this form of training")


@_for("QuantizeLinear DequantizeLinear")
def _quantize(it: Form) -> None:
    it.needs(13, "along an axis", it.shape(1) not in ((), (1,)))
    if it.opset < 13:
        it.attributes.pop("axis", None)


@_for("Attention")
def _attention(it: Form) -> None:
    mask, key = it.shape(3), it.shape(1)
    if mask and key and not it.value(4) and isinstance(mask[-1], int) and isinstance(key[-2], int):
        it.needs(24, "with a short mask", mask[-1] < key[-2])


@_for("HammingWindow")
def _hamming_window(it: Form) -> None:
    it.needs(29, "with these coefficients", it.attributes.keys() & {"alpha", "beta"})
    if it.opset >= 29:
        it.attributes = {"alpha": 25 / 46, "beta": 21 / 46} | it.attributes


@_for("Scan")
def _scan(it: Form) -> None:
    axes = [*it.attributes.get("scan_input_axes", ()), *it.attributes.get("scan_output_axes", ())]
    it.needs(9, "without a batch axis")
    it.needs(_NEGATIVE_FROM, "with a negative axis", min(axes, default=0) < 0)


@_for("Loop")
def _loop(it: Form) -> None:
    it.needs(11, "without a state", len(it.inputs) < 3)
