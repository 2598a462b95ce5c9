"""Where the batch is in each node's results, given where it is in its operands. Shapes are those of a batch of one.

This is the proof that rows stay apart. An operator that is not known here to keep them apart is refused.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ..graph.nodes import Dim, Shape
from ..graph.traits import ELEMENTWISE
from .editing import Editor

VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


class Place(NamedTuple):
    """An axis of `n` in one row has `n` times the batch: row after row, or with the rows `interleaved`."""

    axis: int
    interleaved: bool = False


class RowsMix(Exception):
    """Says why a node would not treat each row of a batch by itself."""


class Site:
    """One node that the batch reaches. `repeated` collects the operands that each row needs a copy of."""

    def __init__(self, editor: Editor, node: ir.Node, places: Sequence[Place | None]) -> None:
        self._editor, self.node, self.places = editor, node, places
        self.opset = editor.model.opset_imports[""]
        self.repeated: dict[int, int] = {}  # the axis, by position

    def shape(self, position: int = 0) -> Shape:
        return self._shape(self.node.inputs[position])

    @property
    def result(self) -> Shape:
        return self._shape(next(value for value in self.node.outputs if value.name))

    def _shape(self, value: ir.Value | None) -> Shape:
        if (shape := self._editor.known(value).shape) is None:
            raise RowsMix("the rank of one of its tensors is unknown")
        return shape

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and self.node.inputs[position] is not None

    def number(self, name: str, default: int) -> int:
        return self.node.attributes.get_int(name, default)

    def numbers(self, name: str, position: int) -> list[int] | None:
        """An attribute, or the input that later opsets have for it."""
        if not self.has(position):
            return list(self.node.attributes.get_ints(name) or ()) or None
        if (array := self._editor.known(self.node.inputs[position]).constant()) is None:
            raise RowsMix(f"its {name} are not constant")
        return list(array.ravel().tolist())

    def only(self, position: int = 0) -> Place:
        """The place in the one operand that may have a batch."""
        place = self.places[position]
        if place is None or sum(it is not None for it in self.places) > 1:
            raise RowsMix("each row would bring its own weights, sizes or indices")
        return place

    def apart_from(self, axes: Sequence[int], place: Place | None = None) -> Place:
        place = place or self.only()
        if place.axis in [axis % len(self.shape()) for axis in axes]:
            raise RowsMix(f"it works along axis {place.axis}, which holds the batch, so the rows would mix")
        return place

    def shared(self, places: Sequence[Place | None]) -> Place:
        found = {place for place in places if place}
        if len(found) > 1:
            raise RowsMix("its operands have the batch on different axes, so the rows would mix")
        return found.pop()

    def repeat(self, position: int, place: Place) -> None:
        if place.interleaved:
            raise RowsMix("it would need a constant for each row, on an axis that the batch shares")
        self.repeated[position] = place.axis


_Follow = Callable[[Site], Place | list[Place]]
_FOLLOWERS: dict[str, _Follow] = {}


def places_after(site: Site) -> list[Place]:
    """One for each output. Raises RowsMix."""
    node = site.node
    follow = _FOLLOWERS.get(f"{node.domain}::{node.op_type}".removeprefix("::"))
    if follow is None:
        raise RowsMix("it is not known to treat each row of a batch by itself")
    found = follow(site)
    return found if isinstance(found, list) else [found] * len(node.outputs)


def _follows(op_types: str, domain: str = "") -> Callable[[_Follow], _Follow]:
    def register(follow: _Follow) -> _Follow:
        _FOLLOWERS.update({f"{domain}::{it}".removeprefix("::"): follow for it in op_types.split()})
        return follow

    return register


@_follows(" ".join(ELEMENTWISE))
@_follows("BiasGelu FastGelu Gelu QuickGelu", "com.microsoft")
def _broadcast(site: Site) -> Place:
    result = site.result
    shifts = {i: len(result) - len(site.shape(i)) for i in range(len(site.places)) if site.has(i)}
    place = site.shared([it and it._replace(axis=it.axis + shifts[i]) for i, it in enumerate(site.places)])
    for position, shift in shifts.items():
        size = site.shape(position)[place.axis - shift] if place.axis >= shift else 1
        if site.places[position] is None and size != 1:
            if any(it and site.shape(i)[it.axis] == 1 for i, it in enumerate(site.places)):
                raise RowsMix(f"it broadcasts along axis {place.axis}, which holds the batch")
            site.repeat(position, place._replace(axis=place.axis - shift))
        elif site.places[position] and size == 1 and result[place.axis] != 1:
            raise RowsMix(f"it broadcasts along axis {place.axis}, which holds the batch")
    return place


@_follows("CastLike Dropout OneHot RandomNormalLike RandomUniformLike")
def _like_the_first(site: Site) -> Place:
    place = site.places[0] or site.only()
    if site.node.op_type == "OneHot" and site.number("axis", -1) % len(site.result) <= place.axis:
        return place._replace(axis=place.axis + 1)
    return place


@_follows("DequantizeLinear QuantizeLinear")
def _with_scales(site: Site) -> Place:
    return site.apart_from([site.number("axis", 1)] if site.shape(1) not in ((), (1,)) else [])


@_follows("""AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
    GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool QLinearConv SpaceToDepth""")
@_follows("FusedConv QLinearGlobalAveragePool", "com.microsoft")
@_follows(
    "LinearClassifier LinearRegressor Normalizer Scaler TreeEnsembleClassifier TreeEnsembleRegressor", "ai.onnx.ml"
)
def _on_images(site: Site) -> Place:
    if not site.node.domain and sum(bool(value.name) for value in site.node.outputs) > 1:
        raise RowsMix("its indices or statistics run over the whole batch")
    return site.apart_from(range(1, len(site.shape())) or [0])


@_follows("Attention GridSample")
def _on_several_batches(site: Site) -> Place:
    data = site.places[: 2 if site.node.op_type == "GridSample" else 3]
    if not all(data) or site.shared(site.places).axis:
        raise RowsMix("its operands do not all have the batch as their first axis")
    return site.shared(data)


@_follows("Resize Upsample")
def _resize(site: Site) -> Place:
    place = site.only()
    if site.shape()[place.axis] != site.result[place.axis]:
        site.apart_from([place.axis])
    return place


@_follows("Hardmax LogSoftmax Softmax")
def _softmax(site: Site) -> Place:
    if site.opset >= 13:
        return site.apart_from([site.number("axis", -1)])
    return site.apart_from(range(site.number("axis", 1) % len(site.shape()), len(site.shape())))


@_follows("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(site: Site) -> Place:
    return site.apart_from(range(site.number("axis", -1) % len(site.shape()), len(site.shape())))


@_follows("LpNormalization Split TopK")
def _along_an_axis(site: Site) -> Place:
    return site.apart_from([site.number("axis", 0 if site.node.op_type == "Split" else -1)])


@_follows("CumSum")
def _cumulative(site: Site) -> Place:
    return site.apart_from(site.numbers("axis", 1) or [])


@_follows("Trilu")
def _on_matrices(site: Site) -> Place:
    return site.apart_from([-2, -1])


@_follows("""ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def _reduction(site: Site) -> Place:
    rank = len(site.shape())
    axes = [site.number("axis", 0)] if site.node.op_type.startswith("Arg") else site.numbers("axes", 1)
    axes = axes or ([] if site.number("noop_with_empty_axes", 0) else list(range(rank)))
    place = site.apart_from(axes)
    dropped = 0 if site.number("keepdims", 1) else sum(axis % rank < place.axis for axis in axes)
    return place._replace(axis=place.axis - dropped)


@_follows("Slice")
def _slice(site: Site) -> Place:
    axes = site.numbers("axes", 3)
    if axes is None:
        count = site.shape(1)[0] if site.has(1) else len(site.numbers("starts", 1) or ())
        axes = list(range(count if isinstance(count, int) else len(site.shape())))
    place = site.only()
    if site.shape()[place.axis] == site.result[place.axis] == 1:  # it takes the whole axis, and `batch` keeps it so
        return place
    return site.apart_from(axes)


@_follows("Expand Pad Tile")
def _growing(site: Site) -> Place:
    place, added = site.only(), len(site.result) - len(site.shape())
    if site.shape()[place.axis] != site.result[place.axis + added]:
        site.apart_from([place.axis])
    return place._replace(axis=place.axis + added)


@_follows("Transpose")
def _transpose(site: Site) -> Place:
    place = site.only()
    order = site.numbers("perm", 1) or list(reversed(range(len(site.shape()))))
    return place._replace(axis=order.index(place.axis))


@_follows("Concat GatherElements")
def _side_by_side(site: Site) -> Place:
    place = site.apart_from([site.number("axis", 0)], site.shared(site.places))
    for position, own in enumerate(site.places):
        if own is None:
            site.repeat(position, place)
    return place


@_follows("Gather")
def _gather(site: Site) -> Place:
    axis = site.number("axis", 0) % len(site.shape())
    if site.places[0] is None:
        place = site.only(1)
        return place._replace(axis=axis + place.axis)
    place = site.apart_from([axis])
    return place if place.axis < axis else place._replace(axis=place.axis + len(site.shape(1)) - 1)


@_follows("MatMul MatMulInteger")
def _product(site: Site) -> Place:
    rank, ranks = len(site.result), (len(site.shape(0)), len(site.shape(1)))
    left, right = site.places[:2]
    if any(site.places[2:]) or (left and left.axis == ranks[0] - 1) or (right and right.axis == max(ranks[1] - 2, 0)):
        raise RowsMix("it sums over the axis that holds the batch, so the rows would mix")
    if min(ranks) == 1:
        return site.only()
    place = site.shared([it and it._replace(axis=it.axis + rank - own) for it, own in zip((left, right), ranks)])
    for position, own in enumerate(ranks):
        axis = place.axis - rank + own
        size = site.shape(position)[axis] if axis >= 0 else 1
        if place.axis < rank - 2 and site.places[position] is None and size != 1:
            site.repeat(position, place._replace(axis=axis))
        elif site.places[position] and size != site.result[place.axis] and size == 1:
            raise RowsMix(f"it broadcasts along axis {place.axis}, which holds the batch")
    return place


@_follows("Gemm")
@_follows("FusedGemm MatMulNBits", "com.microsoft")
def _linear(site: Site) -> Place:
    if site.number("transA", 0):
        return site.apart_from([0])._replace(axis=0)
    return site.apart_from([-1])


@_follows("Einsum")
def _einsum(site: Site) -> Place:
    terms, _, result = site.node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    if not result or "." in terms:
        raise RowsMix("its equation does not name every axis")
    operands = list(zip(terms.split(","), site.places))
    letters = {term[place.axis] for term, place in operands if place}
    letter = min(letters)
    if len(letters) > 1 or letter not in result or any(letter in term for term, place in operands if not place):
        raise RowsMix("it sums or pairs along the axis that holds the batch, so the rows would mix")
    return site.shared([place and place._replace(axis=result.index(letter)) for place in site.places])


@_follows("GRU LSTM RNN")
def _recurrent(site: Site) -> list[Place]:
    axis = 0 if site.number("layout", 0) else 1
    axes = {0: axis, 4: 0, 5: axis, 6: axis}  # of the sequence, its lengths and the first states
    if any(place and place != Place(axes.get(i, -1)) for i, place in enumerate(site.places)):
        raise RowsMix("the batch is not on its batch axis, so the rows would mix")
    for position in axes:
        if site.has(position) and site.places[position] is None:
            site.repeat(position, Place(axes[position]))
    return [Place(2 * axis), Place(axis), Place(axis)]


@_follows(" ".join(VIEWS))
def _view(site: Site) -> Place:
    """The elements keep their order, so the batch lands where as many elements precede it as did before."""
    place, old, new = site.only(), site.shape(), site.result
    if site.node.op_type == "Unsqueeze":
        added = [axis % len(new) for axis in site.numbers("axes", 1) or ()]
        return place._replace(axis=[axis for axis in range(len(new)) if axis not in added][place.axis])
    split = place.axis + place.interleaved
    fitting = [
        axis
        for axis in range(len(new) + 1)
        if _product_of(new[:axis]) == _product_of(old[:split]) or _product_of(new[axis:]) == _product_of(old[split:])
    ]
    if not fitting or not new:
        raise RowsMix("its result has no axis that could hold the batch")
    if len(fitting) > 1:  # all but the last are axes of size 1
        return Place(place.axis if place.axis in fitting[:-1] else fitting[0])
    if fitting[0] and fitting[0] >= len(new) - 1:  # [steps, 1, width] as rows for a Gemm
        return Place(fitting[0] - 1, interleaved=True)
    return Place(fitting[0])


def _product_of(dims: Sequence[Dim]) -> tuple[int, Counter[str]]:
    return math.prod(dim for dim in dims if isinstance(dim, int)), Counter(dim for dim in dims if isinstance(dim, str))
