"""TfIdfVectorizer on integer tokens."""

from functools import reduce

import numpy as np

from rewriter import Op, Tensor, Unsupported, node


@node("TfIdfVectorizer", limits="integer tokens")
def count_ngrams(
    op: Op,
    x: Tensor,
    *,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: object = None,
    weights: list[float] | None = None,
) -> Tensor:
    """Compares each run of tokens, at each distance, with every n-gram of the pool."""
    if pool_int64s is None:
        raise Unsupported("no other operator looks up strings")
    tokens, counts = x.cast(np.int64).unsqueeze(-1), []
    for n, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, n)
        found = op.full([*x.sizes[:-1], len(grams)], 0, np.float32)
        distances = range(1, max_skip_count + 2 if n > 1 else 2)
        for distance in distances if min_gram_length <= n <= max_gram_length and len(grams) else ():
            runs = (tokens.slice(-2, i * distance, (i + 1 - n) * distance or None) for i in range(n))
            found += reduce(op.And, map(op.Equal, runs, grams.T)).cast(np.float32).sum(-2)
        counts.append(found)
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes))  # an output that no n-gram names reads a zero
    sources[ngram_indexes] = range(len(ngram_indexes))
    y = op.concat(counts, -1).pad({-1: (0, 1)}).take(-1, sources)
    y = op.Min(y, 1) if mode == "IDF" else y
    return y * np.array(weights, np.float32) if weights and mode != "TF" else y
