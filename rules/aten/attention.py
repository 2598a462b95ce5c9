"""Attention, and the transformer layers that PyTorch runs as one operator."""

import math

from rewriter import Op, Tensor, Unsupported, aten

from .layers import layer_norm
from .references import attention as reference


def _as_bias(op: Op, visible: Tensor, like: Tensor) -> Tensor:
    return op.Where(visible, op.tensor(0, like.dtype), -math.inf)


def attention_weights(op: Op, query: Tensor, key: Tensor, bias: Tensor | None, scale: float | None = None) -> Tensor:
    if scale is None and isinstance(depth := query.shape[-1], int):
        scale = max(depth, 1) ** -0.5
    scores = query @ key.transpose()
    scores = scores / op.Sqrt(op.tensor(query.size(-1), query.dtype)) if scale is None else scores * scale
    return op.Softmax(scores if bias is None else scores + bias, axis=-1)


def _shared_heads(x: Tensor, query: Tensor) -> Tensor:
    """Repeats each head of keys or values for its group of query heads."""
    if x.shape[-3] in (1, query.shape[-3]):
        return x
    *batch, heads, length, depth = x.sizes
    repeated = x.unsqueeze(-3).expand([*batch, heads, query.size(-3) // heads, length, depth])
    return repeated.reshape([*batch, query.size(-3), length, depth])


@aten("scaled_dot_product_attention", widen=True, reference=reference.attention, limits="no dropout")
def scaled_dot_product_attention(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool | None = None,
) -> Tensor:
    """A query that sees no key gives zero from PyTorch 2.5 on, which also added `enable_gqa`, and NaN before."""
    if dropout_p:
        raise Unsupported("it drops weights at random; export the model in eval mode, with dropout_p=0", way_out="")
    if enable_gqa:
        key, value = _shared_heads(key, query), _shared_heads(value, query)
    bias = sees = None
    if attn_mask is not None:
        bias = attn_mask.cast(query.dtype) if attn_mask.is_float else _as_bias(op, attn_mask.cast(bool), query)
    if is_causal:
        causal = _as_bias(op, op.arange(key.size(-2)) < op.arange(query.size(-2))[:, None] + 1, query)
        bias = causal if bias is None else bias + causal
    if bias is not None and attn_mask is not None and enable_gqa is not None:
        # The mask is mended rather than the weights, which are far more.
        blind = op.Equal(bias.max(-1, keepdim=True), -math.inf)
        if blind.constant is None or blind.constant.any():
            bias = op.Max(bias, _as_bias(op, blind, query))
            sees = (~blind).cast(query.dtype)
    y = attention_weights(op, query, key, bias, scale) @ value
    return y if sees is None else y * sees


@aten(
    "_scaled_dot_product_flash_attention_for_cpu",
    widen=True,
    reference=lambda q, k, v, p, causal, mask, scale: reference.attention(q, k, v, mask, p, causal, scale, True),
    limits="no dropout; the first result, since the other serves the backward pass",
)
def flash_attention(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    return scaled_dot_product_attention(op, query, key, value, attn_mask, dropout_p, is_causal, scale, True)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x @ weight.transpose() + bias


@aten("_native_multi_head_attention", widen=True, reference=reference.multi_head_attention)
def multi_head_attention(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Whatever is not zero in `mask` is hidden. With two axes it is [queries, keys] for type 0, else [batch, keys]."""

    def heads(x: Tensor, part: int) -> Tensor:
        rows = slice(part * embed_dim, (part + 1) * embed_dim)
        projected = _linear(x, qkv_weight[rows], qkv_bias[rows])
        return projected.unflatten(2, [num_head, embed_dim // num_head])

    bias = None if mask is None else _as_bias(op, ~mask.cast(bool), query)
    if bias is not None and bias.rank == 2 and mask_type != 0:
        bias = bias.unsqueeze(1, 2)
    q, k, v = (heads(x, part).transpose(1, 2) for part, x in enumerate((query, key, value)))
    weights = attention_weights(op, q, k, bias)
    y = _linear((weights @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    return y, (weights.mean(1) if average_attn_weights else weights) if need_weights else None


@aten("_transformer_encoder_layer_fwd", widen=True, reference=reference.encoder_layer)
def transformer_encoder_layer(
    op: Op,
    x: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        projections = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(op, x, x, x, embed_dim, num_heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = _linear(x, ffn_weight_1, ffn_bias_1)
        return _linear(op.Gelu(hidden) if use_gelu else op.Relu(hidden), ffn_weight_2, ffn_bias_2)

    def norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return op.tensor(layer_norm(op, x, [embed_dim], weight, bias, eps)[0])

    for block, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        x = x + block(norm(x, weight, bias)) if norm_first else norm(x + block(x), weight, bias)
    return x
