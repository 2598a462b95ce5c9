"""Dropout, and random numbers from uniform ones."""

import numpy as np
import onnx

from rewriter import Op, Tensor, Unsupported, node


def _is_off(flag: Tensor | None) -> bool:
    return flag is None or (flag.constant is not None and not flag.constant.any())


@node("Dropout")
def dropout(
    op: Op, x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor | None]:
    if not _is_off(training_mode) and (ratio is None or not _is_off(ratio)):
        raise Unsupported
    return x, op.full(x.sizes, True, bool) if op.wants(1) else None


def _uniform(op: Op, like: Tensor, seed: float | None) -> Tensor:
    return op.RandomUniformLike(like, dtype=np.dtype(np.float32), seed=None if seed is None else float(seed))


@node("Dropout", name="Dropout.training", widen=True, random=True)
def training_dropout(
    op: Op, x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if training_mode is None or _is_off(training_mode):
        raise Unsupported
    share = op.tensor(0.5 if ratio is None else ratio, np.float32) * training_mode.cast(np.float32)
    kept = ~(_uniform(op, x, seed) < share)
    return x * kept.cast(x.dtype) / (1 - share).cast(x.dtype), kept


@node("Bernoulli", random=True)
def bernoulli(op: Op, p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    drawn = _uniform(op, p, seed) < p.cast(np.float32)
    return drawn.cast(p.dtype if dtype is None else onnx.helper.tensor_dtype_to_np_dtype(dtype))


@node("Multinomial", random=True)
def multinomial(op: Op, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """The class whose logit is largest once Gumbel noise is added."""
    scores = logits.cast(np.float32).unsqueeze(1).expand([logits.size(0), sample_size, logits.size(1)])
    noise = -op.Log(-op.Log(op.Clip(_uniform(op, scores, seed), 1e-30, 1 - 2**-24)))
    return op.ArgMax(scores + noise, axis=2, keepdims=0).cast(onnx.helper.tensor_dtype_to_np_dtype(dtype))
