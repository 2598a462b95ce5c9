"""The result's latency, and what `--tune` did, in words."""

import shlex
from collections.abc import Iterator

from ..record import Chosen, Latency, Tuning


def time_text(milliseconds: float) -> str:
    if milliseconds >= 100:
        return f"{milliseconds:,.0f} ms"
    return f"{milliseconds:.3g} ms"


def latency_facts(latency: Latency) -> Iterator[str]:
    line = f"latency in {latency.runtime}: {time_text(latency.milliseconds)}"
    if latency.beside and latency.beside_milliseconds:
        line += f", beside {time_text(latency.beside_milliseconds)} for {latency.beside}"
    yield f"{line}, on {latency.inputs}"
    if latency.faster_with and latency.faster_milliseconds:
        flags = shlex.join(latency.faster_with)
        yield f"  it takes {time_text(latency.faster_milliseconds)} with {flags}, which was tried and works"


def tuning_summary(tuning: Tuning) -> str:
    tried = f"{tuning.tried} form{'s' * (tuning.tried != 1)} timed in {tuning.seconds:.0f} s"
    if tuning.untried:
        tried += f"; a larger --tune-seconds would reach {tuning.untried} more"
    if not tuning.chosen:
        return f"tuned for {tuning.runtime}: no equal form is faster ({tried})"
    return f"tuned for {tuning.runtime}: {tuning.gain:.2f} times as fast as with --optimize alone ({tried})"


def choice_text(chosen: Chosen) -> str:
    count = len(chosen.nodes)
    where = f", at {count} node{'s' * (count > 1)}" if count else ""
    return f"{chosen.gain:.2f}x by {chosen.form}{where}"
