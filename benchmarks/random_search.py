"""The long mode of the random-graph test: `python benchmarks/random_search.py FIRST_SEED SEEDS [--shrink]`.

Each seed draws 50 graphs in a process of its own, since an empty tensor can crash a kernel of ONNX Runtime. It prints
every graph whose result is wrong, and every refusal by the check, which stands for a wrong rule or a false alarm.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import hypothesis
from hypothesis import HealthCheck, Phase

import rewriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_graphs import trials
from random_verdict import verdict

GRAPHS_PER_SEED = 50


def search(seed, shrink):
    counts = Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=GRAPHS_PER_SEED,
        deadline=None,
        database=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(trials())
    def holds(trial):
        found = verdict(trial)
        if isinstance(found, rewriter.CheckError):
            print(f"seed {seed}: refused by the check: {found}\n{trial}\n", flush=True)
        elif found != "right":
            print(
                f"seed {seed}: refused with {list(trial.keywords)}:",
                *(it.reason for it in found.report.blockers[:1]),
                found,
            )
        counts["right" if found == "right" else type(found).__name__] += 1

    try:
        holds()
    except Exception as error:
        print(f"seed {seed}: WRONG: {error!r}", *getattr(error, "__notes__", ()), "", sep="\n", flush=True)
        counts["WRONG"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("seeds", type=int)
    parser.add_argument("--shrink", action="store_true", help="cut a wrong graph down, which takes minutes")
    arguments, counts = parser.parse_args(), Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        try:
            with ProcessPoolExecutor(1) as pool:
                counts += pool.submit(search, seed, arguments.shrink).result()
        except BrokenProcessPool:
            print(f"seed {seed}: CRASH", flush=True)
            counts["CRASH"] += 1
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    return int(bool(counts["WRONG"] + counts["CRASH"]))


if __name__ == "__main__":
    sys.exit(main())
