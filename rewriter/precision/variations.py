"""Further inputs that still look like the user's: shifted, shuffled and a little rescaled, within the same range.

Noise would not do, since a trained model answers it with outputs that say nothing about real data.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.nodes import Array, is_float
from .simulation import Feeds

_SETTING = 16  # a float input of fewer elements is a setting, such as a speed or a threshold
_SIGNAL = 512  # a longer vector is a signal, and a shorter one a list of features


def variations(samples: Sequence[Feeds], count: int, seed: int) -> Iterator[Feeds]:
    """None for a sample that has nothing to vary."""
    random = np.random.default_rng(seed)
    for turn in range(count):
        sample = samples[turn % len(samples)]
        arrays = {name: it for name, it in sample.items() if isinstance(it, np.ndarray) and _has_content(it)}
        least = min(_SETTING, max((it.size for it in sample.values() if isinstance(it, np.ndarray)), default=0))
        varied = {name: _varied(it, random) for name, it in arrays.items() if it.size >= least or it.dtype.kind in "iu"}
        if any(not np.array_equal(it, sample[name]) for name, it in varied.items()):
            yield {**sample, **varied}


def left_padded(sample: Feeds) -> Feeds:
    """With the first half of each mask hidden. In a causal model, those positions then see nothing."""

    def padded(array: Any) -> Any:
        if not isinstance(array, np.ndarray) or not array.ndim or not (array == 1).any() or _has_content(array):
            return array
        return array * (np.arange(array.shape[-1]) >= array.shape[-1] // 2)

    return {name: padded(it) for name, it in sample.items()}


def _has_content(array: Array) -> bool:
    """A mask or a blank state has none."""
    return (array.dtype.kind in "iu" or is_float(array.dtype)) and bool(((array != 0) & (array != 1)).any())


def _varied(array: Array, random: np.random.Generator) -> Array:
    if array.dtype.kind in "iu" and array.ndim < 3:  # tokens
        return random.permuted(array, axis=-1) if array.ndim else array
    if array.ndim > 2 or (array.ndim and array.shape[-1] > _SIGNAL):
        longest = array.ndim - 1 - int(np.argmax(array.shape[::-1]))
        array = np.roll(array, random.integers(array.shape[longest]), longest)
    wide = array.astype(np.float32)
    if not np.isfinite(wide).all() or np.array_equal(wide, np.rint(wide)):
        return array
    factors = random.uniform(0.8, 1.1) * (1 + 0.01 * random.standard_normal(array.shape, np.float32))
    return np.asarray(np.clip(wide * factors, min(wide.min(), 0), max(wide.max(), 0))).astype(array.dtype)
