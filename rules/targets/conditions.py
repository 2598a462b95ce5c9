"""Questions that a target's limits ask about one node."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from rewriter import Use

Condition = Callable[[Use], object]

TOO_MANY = 3840  # for TensorRT's TopK
_ONE_THREAD = 1024  # elements times axes, up to which OpenCV scatters in one thread
_TRACED_INDEX = 7  # pnnx runs a model once with this for every integer, and crashes if a table is too short for it


def sets(*names: str) -> Condition:
    """Any of these attributes is there and not zero."""
    return lambda use: any(use.attributes.get(name) for name in names)


def other_than(name: str, *values: object) -> Condition:
    """The attribute is there and has none of these values."""
    return lambda use: use.attributes.get(name, values[0]) not in values


def rank_is_not(*ranks: int) -> Condition:
    return lambda use: (shape := use.shape()) is not None and len(shape) not in ranks


def computed(*positions: int) -> Condition:
    """Any of these inputs is known only at run time."""
    return lambda use: any(use.has(position) and use.constant(position) is None for position in positions)


def not_stored(*positions: int) -> Condition:
    """Any of these inputs comes from other nodes, even if their result is known."""
    return lambda use: any(use.has(position) and not use.is_stored(position) for position in positions)


def may_be_nonzero(position: int) -> Condition:
    return lambda use: use.has(position) and ((value := use.constant(position)) is None or value.any())


def kind_is(kinds: str) -> Condition:
    """By NumPy's letters: `b` for bool, `i` and `u` for integers."""
    return lambda use: (dtype := use.dtype()) is not None and dtype.kind in kinds


def type_is(position: int, *names: str) -> Condition:
    return lambda use: (dtype := use.dtype(position)) is not None and dtype.name in names


def has_more_outputs(use: Use) -> bool:
    return use.outputs > 1


def is_dilated(use: Use) -> bool:
    return any(dilation > 1 for dilation in use.attributes.get("dilations", ()))


def has_uneven_pads(use: Use) -> bool:
    pads = list(use.attributes.get("pads", ()))
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


def drops_a_window(use: Use) -> bool:
    """Whether a `ceil_mode` pool's last window would start past the input, at a size that is known."""
    get, shape = use.attributes.get, use.shape()
    if not get("ceil_mode") or shape is None or get("auto_pad", "NOTSET") != "NOTSET":
        return False
    n = len(shape) - 2
    pads = get("pads", [0] * 2 * n)
    windows = zip(
        shape[2:], get("kernel_shape", ()), get("strides", [1] * n), get("dilations", [1] * n), pads, pads[n:]
    )
    return any(
        -(-(size + before + after - dilation * (kernel - 1) - 1) // stride) * stride >= size + before
        for size, kernel, stride, dilation, before, after in windows
        if isinstance(size, int) and stride > 0
    )


def is_static(shape: Sequence[object] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def has_dynamic_axis(use: Use) -> bool:
    shape = use.shape()
    return not shape or isinstance(shape[use.attributes.get("axis", -1)], str)


def has_unusual_integers(use: Use) -> bool:
    return (dtype := use.dtype()) is not None and dtype.kind in "iu" and dtype.name not in ("int32", "int64")


def has_a_long_constant(use: Use) -> bool:
    constants = map(use.constant, (0, 1)) if use.dtype() == "int64" else ()
    return any(it is not None and (it != it.astype("int32")).any() for it in constants)


def has_a_float16_exponent(use: Use) -> bool:
    """Only a constant one counts."""
    return use.dtype(1) == "float16" and use.constant(1) is not None


def broadcasts_doubles(use: Use) -> bool:
    shapes = use.shape(0), use.shape(1)
    return use.dtype() == "float64" and all(shapes) and shapes[0] != shapes[1]


def has_rare_coordinates(use: Use) -> bool:
    return use.attributes.get("coordinate_transformation_mode") in ("half_pixel_symmetric", "tf_crop_and_resize")


def may_have_more_indices(use: Use) -> bool:
    data, indices, axis = use.shape(0), use.shape(1), use.attributes.get("axis", 0)
    if not data or not indices:
        return False
    room, count = data[axis], indices[axis]
    return count > room if isinstance(count, int) and isinstance(room, int) else count not in (1, room)


def may_keep_too_many(use: Use) -> bool:
    """A K that is computed is at most the length of the axis, and at most what its range allows."""
    length = (use.shape() or ("?",))[use.attributes.get("axis", -1) if use.shape() else 0]
    most = use.largest(1) if use.has(1) else use.attributes.get("k", 0)
    return bool(min(most, length if isinstance(length, int) else most) >= TOO_MANY)


def has_a_window_or_lengths(use: Use) -> bool:
    return use.has(6) or any(use.attributes.get(f"{side}_window_size", -1) >= 0 for side in ("left", "right"))


def is_no_real_float32_signal(use: Use) -> bool:
    return use.dtype() != "float32" or (use.shape() or ())[-1:] == (2,)


def is_no_plain_attention(use: Use) -> bool:
    flat = any(len(use.shape(position) or ()) != 4 for position in range(4) if use.has(position))
    extras = any(map(use.has, (4, 5, 6))) or has_more_outputs(use) or sets("softcap", "qk_matmul_output_mode")(use)
    return flat or bool(extras)


def differs_by_direction(use: Use) -> bool:
    names = list(use.attributes.get("activations", ()))
    return use.attributes.get("direction") == "bidirectional" and names[: len(names) // 2] != names[len(names) // 2 :]


def has_known_condition(use: Use) -> bool:
    return use.constant(0) is not None


def has_unequal_branches(use: Use) -> bool:
    pairs = zip(*(use.attributes[name].outputs for name in ("then_branch", "else_branch")))
    return any(a.shape is not None and b.shape is not None and len(a.shape) != len(b.shape) for a, b in pairs)


def changes_its_state(use: Use) -> bool:
    """Whether a value that a Loop carries starts with a rank or a static size that its body does not keep."""
    for position, inside in enumerate(use.attributes["body"].inputs[2:], 2):
        if (start := use.shape(position)) is None:
            continue
        if inside.shape is None or any(isinstance(a, int) and a != b for a, b in zip(start, inside.shape)):
            return True
    return False


def scans_a_dynamic_length(use: Use) -> bool:
    return use.outputs > len(use.attributes["body"].inputs) - 2 and use.constant(0) is None


def dilates_its_edge(use: Use) -> bool:
    """Whether a dilated pool computes its own padding, or counts it under `ceil_mode`."""
    counts_overhang = use.attributes.get("ceil_mode") and use.attributes.get("count_include_pad")
    return is_dilated(use) and bool(counts_overhang or use.attributes.get("auto_pad", "").startswith("SAME"))


def shows_masked_scores(use: Use) -> bool:
    hides = use.attributes.get("is_causal") or use.dtype(3) == "bool" or use.has(6)
    return use.outputs > 3 and use.attributes.get("qk_matmul_output_mode") == 2 and bool(hides)


def has_a_short_mask(use: Use) -> bool:
    mask, keys = use.shape(3), [use.shape(position) for position in (1, 4) if use.has(position)]
    lengths = [shape[-2] for shape in keys if shape and isinstance(shape[-2], int)]
    return bool(mask and isinstance(mask[-1], int) and mask[-1] < sum(map(int, lengths)))


def has_no_truth_values(use: Use) -> bool:
    return use.dtype() == "bool" and 0 in (use.shape() or ())


def has_zero_points_by_filter(use: Use) -> bool:
    return use.shape(3) not in (None, (), (1,))


def shares_its_angles(use: Use) -> bool:
    """Whether one row of angles, or of positions, may have to serve a whole batch."""
    x, angles = use.shape(0), use.shape(3 if use.has(3) else 1)
    return bool(x and angles and angles[0] == 1 != x[0])


def changes_a_computed_type(use: Use) -> bool:
    return use.dtype() != onnx.helper.tensor_dtype_to_np_dtype(use.attributes["to"]) and bool(computed(0)(use))


def computes_on_integers(use: Use) -> bool:
    return bool(kind_is("biu")(use) and computed(0, 1)(use))


def is_no_slice_or_lookup(use: Use) -> bool:
    """Whether a Gather has neither one constant index, nor computed ones into a matrix and no stated axis."""
    if use.constant(1) is not None:
        return use.shape(1) != () and not use.is_stored(0)
    shape = use.shape() or ()
    return len(shape) != 2 or "axis" in use.attributes or shape[0] in range(_TRACED_INDEX + 1)


def has_a_lone_infinity(use: Use) -> bool:
    lone = (use.constant(position) for position in (0, 1) if set(use.shape(position) or ()) <= {1})
    return bool(computed(0, 1)(use)) and any(it is not None and np.isinf(it).any() for it in lone)


def is_no_common_resize(use: Use) -> bool:
    """The common ones repeat an image's pixels, or interpolate linearly between its corners."""
    get, scales = use.attributes.get, use.constant(2)
    way = get("mode", "nearest"), get("coordinate_transformation_mode")
    repeats = way == ("nearest", "asymmetric") and get("nearest_mode") == "floor"
    is_whole = scales is not None and scales.size == 4 and (scales[:2] == 1).all() and not (scales % 1).any()
    is_common = (repeats and is_whole) or way == ("linear", "align_corners")
    return not is_common or bool(rank_is_not(4)(use) or sets("antialias", "axes")(use))


def may_crop_past_an_axis(use: Use) -> bool:
    """Of a Pad, which then cuts into its own padding on the other side."""
    pads = use.constant(1) if use.has(1) else use.attributes.get("pads")
    if pads is None or min(pads, default=0) >= 0:
        return False
    if (shape := use.shape()) is None or use.has(3):
        return True
    cropped = np.maximum(-np.reshape(pads, (2, -1)), 0).sum(0)
    return any(amount and (isinstance(size, str) or amount > size) for size, amount in zip(shape, cropped))


def may_combine_in_threads(use: Use) -> bool:
    """Of a scatter with a reduction: whether two updates may meet, and there may be enough for OpenCV to share out."""
    if use.attributes.get("reduction", "none") == "none":
        return False
    updates, indices = use.shape(2) or (), use.constant(1)
    if is_static(use.shape(2)) and math.prod(map(int, updates)) * (use.rank + 1) <= _ONE_THREAD:
        return False
    if indices is None or (indices < 0).any():
        return True
    if use.op_type == "ScatterND":
        rows = indices.reshape(-1, max(indices.shape[-1], 1))
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = use.attributes.get("axis", 0)
    return not np.diff(np.sort(indices, axis), axis=axis).all()
