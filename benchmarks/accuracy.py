"""Prints the error and the latency of rewritten operators, beside PyTorch's.

python benchmarks/accuracy.py [matrices] [fourier] [special]
"""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch

from rewriter import Array, rewrite
from rewriter.testing import one_node_model

SIZES, CONDITIONS, BATCH = (3, 8, 32, 128), (1e1, 1e3, 1e5), 8
random = np.random.default_rng(0)


def in_pytorch(operator: str, *arguments: Any) -> list[Array]:
    given = [torch.from_numpy(it) if isinstance(it, np.ndarray) else it for it in arguments]
    keywords = {"upper": given.pop()} if operator == "linalg_solve_triangular" else {}
    results = getattr(torch.ops.aten, operator)(*given, **keywords)
    return [it.numpy() for it in (results if isinstance(results, tuple) else [results])]


def in_float64(operator: str, *arguments: Any) -> list[Array]:
    wide = [it.astype(np.promote_types(it.dtype, np.float64)) if isinstance(it, np.ndarray) else it for it in arguments]
    return in_pytorch(operator, *wide)


def rewritten(operator: str, *arguments: Any) -> Callable[[], list[Array]]:
    """Runs the replacement of one node on these arguments, in one thread."""
    dtypes = [it.dtype for it in in_pytorch(operator, *arguments)]
    model, feeds = one_node_model(f"aten::{operator}", *arguments, outputs=dtypes, opset=17)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(rewrite(model, no_check=True).model.SerializeToString(), options)
    return lambda: [
        it.view(dtype)[..., 0] if dtype.kind == "c" else it for it, dtype in zip(session.run(None, feeds), dtypes)
    ]


def seconds(run: Callable[[], object]) -> float:
    """The least CPU time of several runs, which other load on the machine affects least."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 0.1 and len(times) < 200):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def latency(operator: str, *arguments: Any) -> str:
    ours, theirs = seconds(rewritten(operator, *arguments)), seconds(lambda: in_pytorch(operator, *arguments))
    return f"{ours * 1e3:.2f} ms, {ours / theirs:.1f}x"


def pair(ours: float, theirs: float) -> str:
    text = f"{ours:.0e} / {theirs:.0e}".replace("e-0", "e-").replace("e+00", "")
    return f"**{text}**" if ours > 10 * theirs else text


def errors(operator: str, *arguments: Any, defined: Callable[..., Array] = lambda first, *_: first) -> str:
    """Ours and PyTorch's: the largest error of a batch, as a share of the largest entry of its own item."""
    truth = defined(*in_float64(operator, *arguments))

    def error(results: Sequence[Array]) -> float:
        got = defined(*(it.astype(np.promote_types(it.dtype, np.float64)) for it in results))
        return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(got, truth))

    return pair(error(rewritten(operator, *arguments)()), error(in_pytorch(operator, *arguments)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def conditioned(n: int, condition: float, symmetric: bool = False, rows: int | None = None) -> Array:
    """Random bases, and singular values that fall geometrically from 1."""
    u, v = (np.linalg.qr(random.standard_normal((BATCH, m, n)))[0] for m in (rows or n, n))
    return np.asarray((u * np.geomspace(1, 1 / condition, n)) @ (u if symmetric else v).mT, np.float32)


def general(n: int, condition: float) -> list[Any]:
    return [conditioned(n, condition)]


def definite(n: int, condition: float) -> list[Any]:
    return [conditioned(n, condition, symmetric=True)]


def first(result: Array, *_: Array) -> Array:
    return result


# The operator, its arguments for a size and a condition number, and the part of its results that is unique.
MATRICES: dict[str, tuple[str, Callable[[int, float], list[Any]], Callable[..., Array]]] = {
    "inv": ("linalg_inv", general, first),
    "solve": ("linalg_solve", lambda n, c: [conditioned(n, c), normal(BATCH, n, 2)], first),
    "solve_triangular": (
        "linalg_solve_triangular",
        lambda n, c: [np.linalg.qr(conditioned(n, c), "r").mT.copy(), normal(BATCH, n, 2), False],
        first,
    ),
    "lu, P L U": ("linalg_lu", general, lambda p, lower, upper: p @ lower @ upper),
    "slogdet": ("linalg_slogdet", general, lambda sign, magnitude: sign * magnitude),
    "cholesky": ("linalg_cholesky", definite, first),
    "qr, Q": ("linalg_qr", general, first),
    "eigvalsh": ("linalg_eigvalsh", definite, first),
    "eigh, V W V'": ("linalg_eigh", definite, lambda w, v: (v * w[:, None]) @ v.mT),
    "svdvals": ("linalg_svdvals", general, first),
    "svd, U S V'": ("linalg_svd", general, lambda u, s, vh: (u * s[:, None]) @ vh),
    "pinv": ("pinverse", general, first),
    "lstsq, 2n rows": (
        "linalg_lstsq",
        lambda n, c: [conditioned(n, c, rows=2 * n), normal(BATCH, 2 * n, 2), 1e-9],
        first,
    ),
    "matrix_exp, norm 10": ("linalg_matrix_exp", lambda n, c: [10 * conditioned(n, c)], first),
}


def matrices() -> None:
    sizes = [f"n = {n}" for n in SIZES]
    print_table(
        ["Operator", "Condition", *sizes],
        (
            [name, f"1e{np.log10(c):.0f}", *(errors(operator, *make(n, c), defined=defined) for n in SIZES)]
            for name, (operator, make, defined) in MATRICES.items()
            for c in CONDITIONS
        ),
    )
    print_table(
        ["Operator", *sizes],
        (
            [name.partition(",")[0], *(latency(operator, *make(n, 1e3)) for n in SIZES)]
            for name, (operator, make, _) in MATRICES.items()
        ),
    )


def fourier() -> None:
    cases: dict[str, list[Any]] = {
        "rfft2, 96 x 45 x 60": ["fft_rfft2", normal(96, 45, 60)],
        "rfft2, 96 x 64 x 64": ["fft_rfft2", normal(96, 64, 64)],
        "irfft2, 96 x 64 x 64": ["fft_irfft2", np.fft.rfft2(normal(96, 64, 64))],
        **{f"rfft, 8 x {n}": ["fft_rfft", normal(8, n)] for n in (4096, 16000, 16001)},
        **{
            f"stft, 16000 samples, frame {n}, hop {hop}": [
                "stft",
                normal(1, 16000),
                n,
                hop,
                n,
                normal(n),
                False,
                True,
                True,
            ]
            for n, hop in ((400, 160), (1024, 256))
        },
    }
    print_table(["Transform", "Error", "Latency"], ([name, errors(*it), latency(*it)] for name, it in cases.items()))


def spread(low: float, high: float) -> Array:
    """Evenly over a range that holds zero, and otherwise evenly over its orders of magnitude."""
    values = random.uniform(low, high, 100_000) if low <= 0 else np.exp(random.uniform(*np.log([low, high]), 100_000))
    return values.astype(np.float32)


SPECIAL: list[tuple[str, list[int], list[tuple[float, float]]]] = [
    ("lgamma", [], [(1e-30, 1e30)]),
    ("lgamma", [], [(-20, 20)]),
    ("digamma", [], [(-20, 20)]),
    ("polygamma", [1], [(-20, 20)]),
    ("polygamma", [4], [(1e-3, 1e6)]),
    ("special_zeta", [], [(1.01, 10), (0.01, 1e3)]),
    ("igamma", [], [(0.01, 20), (0.1, 100)]),
    ("igammac", [], [(100, 300), (100, 300)]),
    ("erfc", [], [(-9, 9)]),
    ("special_erfcx", [], [(-9, 100)]),
    ("erfinv", [], [(-1, 1)]),
    ("special_ndtr", [], [(-5, 5)]),
    ("special_log_ndtr", [], [(-100, 12)]),
    ("special_ndtri", [], [(1e-37, 1)]),
    ("i0", [], [(-88, 88)]),
    ("special_i1", [], [(-88, 88)]),
    ("special_i0e", [], [(1e-30, 1e30)]),
    ("special_i1e", [], [(1e-30, 1e30)]),
]


def special_row(operator: str, orders: list[int], ranges: list[tuple[float, float]]) -> list[str]:
    arguments = [*orders, *(spread(*it) for it in ranges)]
    (truth,) = in_float64(operator, *arguments)
    results = (*rewritten(operator, *arguments)(), *in_pytorch(operator, *arguments))
    usable = (np.abs(truth) > 1e-37) & (np.abs(truth) < 1e38)
    ours, theirs = (np.abs(it[usable] / truth[usable] - 1) for it in results)
    return [
        " ".join([operator.removeprefix("special_"), *map(str, orders)]),
        "; ".join(f"{low:g} to {high:g}" for low, high in ranges),
        pair(np.quantile(ours, 0.99), np.quantile(theirs, 0.99)),
        pair(ours.max(), theirs.max()),
        latency(operator, *arguments),
    ]


def special() -> None:
    print_table(
        ["Function", "Arguments", "99th percentile", "Largest", "Latency"], (special_row(*it) for it in SPECIAL)
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {"matrices": matrices, "fourier": fourier, "special": special}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {min(unknown)}; the parts are {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        parts[name]()
