"""Attention and what surrounds it in a language model. Heads are [batch, heads, length, size] here."""

import math
from functools import reduce
from typing import Any

import numpy as np
import onnx

from rewriter import Op, Size, Tensor, Unsupported, node

from ..kernels.scanning import steps_over
from .layout import positions_along


def _as_heads(x: Tensor, heads: int | None) -> Tensor:
    if x.rank == 4:
        return x
    if not heads:
        raise Unsupported("an input of three axes needs its number of heads")
    return x.unflatten(2, [heads, x.size(2) // heads]).transpose(1, 2)


def _repeated(x: Tensor, dim: int, heads: Size) -> Tensor:
    """Each head in turn, as often as it takes to have `heads`."""
    if x.size(dim) == heads:
        return x
    return x.take(dim, x.op.Div(x.op.arange(heads), heads // x.size(dim)))


def _visible(
    op: Op, queries: Size, keys: Size, past: Size, lengths: Tensor | None, left: int, right: int
) -> Tensor | None:
    """Which keys each query may see: those `left` and `right` of its own position, where these are not negative."""
    column = op.arange(keys)
    lengths = None if lengths is None else lengths.unsqueeze(1, 2, 3)
    own = op.arange(queries)[:, None] + (past if lengths is None else lengths - queries)
    conditions = [] if lengths is None else [column < lengths]
    conditions += [column > own - (left + 1)] if left >= 0 else []
    conditions += [column < own + (right + 1)] if right >= 0 else []
    return reduce(Tensor.__and__, conditions) if conditions else None


class _Operands:
    """Query, key and value as heads, with the cache joined, and every mask as one `bias` on the scores."""

    def __init__(
        self,
        op: Op,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,
        past_key: Tensor | None = None,
        past_value: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        is_causal: bool = False,
        q_num_heads: int | None = None,
        kv_num_heads: int | None = None,
        left_window_size: int = -1,
        right_window_size: int = -1,
    ) -> None:
        self.is_flat = query.rank == 3
        self.query = _as_heads(query, q_num_heads)
        self.key, self.value = (
            _as_heads(new, kv_num_heads) if old is None else op.concat([old, _as_heads(new, kv_num_heads)], 2)
            for old, new in ((past_key, key), (past_value, value))
        )
        keys, past = self.key.size(2), 0 if past_key is None else past_key.size(2)
        hidden = op.tensor(-math.inf, query.dtype)
        self.bias = None
        if mask is not None:
            bias = op.Where(mask, 0, hidden) if mask.dtype == bool else mask.cast(query.dtype)
            self.bias = bias if bias.size(-1) == keys else bias.pad({-1: (0, keys - bias.size(-1))}, -math.inf)
        right = 0 if is_causal else right_window_size
        if (visible := _visible(op, self.query.size(2), keys, past, lengths, left_window_size, right)) is not None:
            self.bias = op.Where(visible, 0 if self.bias is None else self.bias, hidden)
        # A float16 NPU makes the infinity finite, so a bias of only that and 0 is told apart by a plain number.
        self._hides_up_to = -1 if mask is None or mask.dtype == bool else -math.inf
        self.may_see_nothing = mask is not None or lengths is not None or left_window_size >= 0

    def guarded(self) -> tuple[Tensor | None, Tensor | int]:
        """A query that sees no key gives zeros, where Softmax would give NaN: its bias goes, and a factor clears it."""
        if self.bias is None or not self.may_see_nothing:
            return self.bias, 1
        sees = self.bias.max(-1, True) > self._hides_up_to
        if sees.constant is not None and sees.constant.all():
            return self.bias, 1
        return sees.op.Where(sees, self.bias, 0), sees.cast(self.bias.dtype)

    def joined(self, heads: Tensor) -> Tensor:
        return heads.transpose(1, 2).flatten(2) if self.is_flat else heads


@node("Attention", name="Attention.plain", plainer=True, limits="no output of scores")
def plain_attention(
    op: Op,
    *inputs: Tensor | None,
    scale: float | None = None,
    softcap: float | None = None,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    **layout: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """Four axes, as many keys' heads as queries', no cache, and one whole mask of floats that hides no row."""
    if op.wants(3):
        raise Unsupported
    it = _Operands(op, *inputs, **layout)  # type: ignore[arg-type]
    key, value = (_repeated(x, 1, it.query.size(1)) for x in (it.key, it.value))
    bias, factor = it.guarded()
    if bias is not None:
        bias = bias.expand([*[1] * (4 - max(bias.rank, 2)), *bias.sizes[:-2], it.query.size(2), key.size(2)])
    if [x for x in (it.query, key, value, bias) if x is not None] == [x for x in inputs if x is not None]:
        raise Unsupported
    y = op.Attention(it.query, key, value, bias, scale=scale, softcap=softcap, softmax_precision=softmax_precision)
    return it.joined(y * factor), it.key, it.value


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """The heads of `a` that share one head of `b` are stacked as more rows, so `b` is never repeated."""
    batch, heads, rows, size = a.sizes
    if heads == b.size(1) or b.size(1) == 1:
        return a @ b
    stacked = a.reshape([batch, b.size(1), heads // b.size(1) * rows, size])
    return (stacked @ b).reshape([batch, heads, rows, b.size(3)])


@node("Attention", widen=True)
def attention(
    op: Op,
    *inputs: Tensor | None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    **layout: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    it = _Operands(op, *inputs, **layout)  # type: ignore[arg-type]
    dtype = it.query.dtype
    factor = 1 / op.Sqrt(op.tensor(it.query.size(3), dtype)) if scale is None else scale
    raw = _grouped_product(it.query, it.key.transpose()) * factor
    capped = op.Tanh(raw / softcap) * softcap if softcap > 0 else raw
    bias, sees = it.guarded()
    scores = capped if bias is None else capped + bias
    precision = np.dtype(np.float64) if softmax_precision == onnx.TensorProto.DOUBLE else dtype
    weights = op.Softmax(scores.cast(precision), axis=-1).cast(dtype)
    y = it.joined(_grouped_product(weights, it.value.cast(dtype)) * sees)
    if not op.wants(3):
        return y, it.key, it.value, None
    stages = raw, capped, capped if it.bias is None else capped + it.bias, weights * sees
    return y, it.key, it.value, stages[qk_matmul_output_mode]


@node("RotaryEmbedding", widen=True)
def rotary_embedding(
    op: Op,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if x.rank == 3 and not num_heads:
        raise Unsupported("an input of three axes needs its number of heads")
    heads = x if x.rank == 4 else x.unflatten(2, [num_heads, x.size(2) // num_heads])
    width = rotary_embedding_dim or heads.size(3)
    cos, sin = ((it if positions is None else it.take(0, positions)).unsqueeze(5 - x.rank) for it in (cos, sin))
    if interleaved:
        a, b = heads[..., 0:width:2], heads[..., 1:width:2]
        parts = [op.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
        parts = [a * cos - b * sin, a * sin + b * cos]
    return op.concat(parts if width == heads.size(3) else [*parts, heads[..., width:]], -1).reshape(x.sizes)


@node("TensorScatter")
def write_to_cache(
    op: Op, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """Each place of the cache asks which element of the update, if any, lands on it."""
    room, count = cache.size(axis), update.size(axis)
    if starts is None or count == 0:
        return op.concat([update, cache.slice(axis, count)], axis).reshape(cache.sizes)
    places = op.arange(room)
    offsets = places - starts[:, None]
    offsets = offsets % room if mode == "circular" else offsets
    sources = op.Where((offsets < 0) | (offsets >= count), places, offsets + room)
    rows = op.concat([cache, update], axis).movedim(axis, 1).flatten(0, 1)
    return rows.take(0, sources + positions_along(op, cache.size(0), 0, 2) * (room + count)).movedim(1, axis)


@node("LinearAttention", limits="a dynamic length needs Loop")
def linear_attention(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 64,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """A state [batch, heads, key size, value size] decays, takes in one token, and is read by that token's queries."""
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise Unsupported(f"its inputs do not fit the update rule {update_rule}")
    heads, batch = v_num_heads or kv_num_heads, query.size(0)

    def by_token(x: Tensor, count: int) -> Tensor:
        return x.cast(np.float32).unflatten(2, [count, x.size(2) // count]).transpose(0, 1)

    q, k, v = by_token(query, q_num_heads), _repeated(by_token(key, kv_num_heads), 2, heads), by_token(value, heads)
    q = _repeated(q, 2, heads) if v_num_heads else q
    q = q * (scale or 1 / op.Sqrt(op.tensor(k.size(3), np.float32)))
    kept = None if decay is None else op.Exp(by_token(decay, heads))
    rates = None if beta is None else by_token(beta, beta.static(2))

    def step(t: Size, state: Tensor) -> list[Tensor]:
        state = state if kept is None else state * kept[t].unsqueeze(3)
        written = v[t].unsqueeze(2)
        if rates is not None:
            written = (written - k[t].unsqueeze(2) @ state) * rates[t].unsqueeze(3)
        state = state + k[t].unsqueeze(3) * written
        read = q[t].unflatten(1, [heads, q.size(2) // heads]) @ state
        return [state, read.flatten(1), *[state] * op.wants(2)]

    sizes = [batch, heads, k.size(3), v.size(3)]
    start = op.full(sizes, 0, np.float32) if past_state is None else past_state.cast(np.float32)
    rows: list[list[Size]] = [[batch, q.size(2) * v.size(3)], *[sizes] * op.wants(2)]
    state, y, *states = steps_over(op, query.size(1), step, [start], rows)
    dtype = (query if past_state is None else past_state).dtype
    return (
        y.transpose(0, 1).cast(query.dtype),
        state.cast(dtype),
        states[0].transpose(0, 1).cast(dtype) if states else None,
    )
