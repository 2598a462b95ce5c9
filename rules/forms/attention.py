"""`Softmax(query @ key * scale + mask) @ value`, as one node or head by head."""

from dataclasses import dataclass, replace

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from .factors import factors_of
from .layers import require

_MOST_HEADS = 32  # that become nodes of their own
_MANY_KEYS = 128


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as another tensor times a number."""
    scale, tensors = factors_of(x)
    return (tensors[0], scale) if len(tensors) == 1 else (x, 1)


@dataclass(frozen=True)
class _Attention:
    """Each is [batch, heads, length, size], but for the key, whose last two axes are swapped."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    scale: float
    scores: Tensor  # only its shape may be used, or it would still be computed

    @staticmethod
    def of(weights: Tensor, value: Tensor) -> "_Attention":
        softmax = weights.made_by("Softmax")
        if softmax is None or weights.dtype != np.float32 or softmax.attributes.get("axis", 3) != 3:
            raise Unsupported
        scores, masked = softmax[0], softmax[0].made_by("Add")
        choices: list[tuple[Tensor, Tensor | None]] = [(scores, None)]
        if masked:
            choices = [(masked[0], masked[1]), (masked[1], masked[0])]
        for scaled, mask in choices:
            unscaled, scale = _unscaled(scaled)
            if product := unscaled.made_by("MatMul"):
                (query, of_query), (key, of_key) = _unscaled(product[0]), _unscaled(product[1])
                require(query.rank == key.rank == value.rank == scores.rank == 4)
                require(query.shape[:2] == key.shape[:2] == value.shape[:2] and query.shape[1] == scores.shape[1])
                return _Attention(query, key, value, mask, float(scale * of_query * of_key), scores)
        raise Unsupported

    def broadcast(self) -> "_Attention":
        """A fused kernel does not let the mask add to the batch or the queries, and wants all its rows and columns."""
        if self.mask is None:
            return self
        query, key, value = self.query, self.key, self.value
        op, mask = query.op, self.mask.unsqueeze(*range(4 - self.mask.rank))
        if self.scores.shape[0] != query.shape[0]:
            (batch,) = op.broadcast_sizes([query.size(0)], [mask.size(0)])
            query, key, value = (x.expand([batch, *x.sizes[1:]]) for x in (query, key, value))
        if self.scores.shape[2] != query.shape[2]:
            (length,) = op.broadcast_sizes([query.size(2)], [mask.size(2)])
            query = query.expand([*query.sizes[:2], length, query.size(3)])
        return replace(self, query=query, key=key, value=value, mask=mask)


def _joined(heads: Tensor) -> Tensor:
    """[batch, length, heads * size]"""
    return heads.transpose(1, 2).flatten(2)


def _whole_mask(mask: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
    """For a query and a key whose heads are joined."""
    return None if mask is None else mask.expand([*mask.sizes[:2], query.size(1), key.size(1)])


@node("MatMul", scope="tune", name="attention.multi_head")
def multi_head(op: Op, weights: Tensor, value: Tensor) -> Tensor:
    """ONNX Runtime's own node, which goes through long sequences in blocks."""
    it = _Attention.of(weights, value).broadcast()
    heads, size = it.query.static(1), it.query.static(3)
    require(it.value.shape[3] == size)
    query, key, value = _joined(it.query), _joined(it.key.transpose()), _joined(it.value)
    masks = [] if it.mask is None else [None, None, _whole_mask(it.mask, query, key)]
    name = "com.microsoft::MultiHeadAttention"
    y = op.vendor(name, query, key, value, *masks, like=query, num_heads=heads, scale=it.scale)
    return y.unflatten(2, [heads, size]).transpose(1, 2)


@node("MatMul", scope="tune", name="attention.standard")
def standard(op: Op, weights: Tensor, value: Tensor) -> Tensor:
    it = _Attention.of(weights, value).broadcast()
    op.prefer_opset(23, "Attention")
    require(op.allows("Attention"))
    mask = it.mask
    if mask is not None:
        mask = mask.expand([*mask.sizes[:2], it.query.size(2), it.value.size(2)])
    return op.Attention(it.query, it.key.transpose(), it.value, mask, scale=it.scale)


@node("MatMul", scope="tune", name="attention.head_by_head")
def head_by_head(op: Op, weights: Tensor, value: Tensor) -> Tensor:
    """The scores of one head are more likely to stay in the cache."""
    it = _Attention.of(weights, value)
    count, keys = it.query.static(1), it.value.shape[2]
    require(1 < count <= _MOST_HEADS and (isinstance(keys, str) or keys >= _MANY_KEYS))
    query, heads = it.query * it.scale, []
    for head in range(count):
        scores = query.slice(1, head, head + 1) @ it.key.slice(1, head, head + 1)
        if it.mask is not None:
            is_shared = it.mask.rank < 3 or it.mask.static(-3) == 1
            scores += it.mask if is_shared else it.mask.slice(-3, head, head + 1)
        heads.append(op.Softmax(scores, axis=3) @ it.value.slice(1, head, head + 1))
    return op.concat(heads, 1)
