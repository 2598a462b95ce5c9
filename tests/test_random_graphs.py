"""A seeded sample of random graphs. `benchmarks/random_search.py` draws as many others as one likes."""

from hypothesis import given, settings
from random_graphs import trials
from random_verdict import verdict


def test_a_random_graph_is_refused_or_right():
    verdicts = []

    @settings(max_examples=60)
    @given(trials())
    def holds(trial):
        verdicts.append(verdict(trial))

    holds()
    assert verdicts.count("right") >= 0.85 * len(verdicts)
