"""What `--precision` did, in words."""

from collections.abc import Iterator

from ..record import Kept, Precision

_NEXT_TO_NOTHING = 0.1
_OPERATORS = 4


def summary(precision: Precision) -> str:
    """For the last line of a run."""
    shares = f"{_percent(precision.weights)} of the weights and {_percent(precision.arithmetic)} of the arithmetic"
    if max(precision.weights, precision.arithmetic) < _NEXT_TO_NOTHING:
        return f"next to nothing is in {precision.dtype} ({shares})"
    inputs = "" if precision.has_real_inputs else " on generated inputs only"
    return f"{shares} are in {precision.dtype}, within {precision.max_error:g}{inputs}"


def facts(precision: Precision) -> Iterator[str]:
    name = precision.dtype
    yield f"{summary(precision)}, with {precision.casts} cast{'s' * (precision.casts != 1)}"
    if precision.error_of_all is not None:
        error = "unbounded" if precision.error_of_all > 1e30 else f"{precision.error_of_all:.2g}"
        yield f"with all that has room in {name}, the error would be {error}; --max-error sets the limit"
    kind = "given" if precision.has_real_inputs else "generated"
    sets = f"{precision.input_sets} {kind} set{'s' * (precision.input_sets != 1)} of inputs"
    yield f"the rounding was simulated on {sets} and {precision.variations} variations"
    if not precision.has_real_inputs:
        yield "generated inputs cannot stand for real data, which may have other ranges and errors; pass --inputs"
    elif precision.input_sets + precision.variations == 1:
        yield "one input cannot show how the error varies; pass more with --inputs"


def operators_of(kept: Kept) -> str:
    counts = sorted(kept.operators.items(), key=lambda it: -it[1])
    listed = ", ".join(f"{count} {name}" for name, count in counts[:_OPERATORS])
    if len(counts) > _OPERATORS:
        return f"{listed} and more"
    return listed


def _percent(share: float) -> str:
    """Only all is 100%."""
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.0%}"
