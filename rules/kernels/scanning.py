"""Running results along an axis, in a logarithmic number of steps."""

from collections.abc import Callable, Sequence

import numpy as np

from rewriter import Op, Size, Tensor

Combine = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
_MOST_STEPS = 31  # so that the last reach fits into int32
_LONGEST_UNROLLED = 32  # steps of a recurrence, where a Loop may stand


def scan(op: Op, combine: Combine, state: Sequence[Tensor], dim: int) -> Sequence[Tensor]:
    """Folds each prefix with the associative `combine(earlier, later)`. The tensors of `state` have one shape.

    After step k, each place holds the fold of the 2**k places that end at it.
    """
    if not state[0].rank:
        return state
    length = state[0].size(dim)
    if isinstance(length, int):
        for reach in (2**k for k in range(max(length - 1, 0).bit_length())):
            joined = combine([x.slice(dim, 0, length - reach) for x in state], [x.slice(dim, reach) for x in state])
            state = [op.concat([x.slice(dim, 0, reach), rest], dim) for x, rest in zip(state, joined)]
        return state
    places, trailing = op.arange(length), range(1, state[0].rank - state[0].axis(dim))

    def step(_: object, reach: Tensor, *later: Tensor) -> list[Tensor]:
        done = places < reach
        earlier = [x.take(dim, op.Where(done, 0, places - reach)) for x in later]
        joined = combine(earlier, later)
        return [reach * 2, *(op.Where(done.unsqueeze(*trailing), x, new) for x, new in zip(later, joined))]

    start, unroll = op.tensor(1, np.int64), 0 if op.allows("Loop") else _MOST_STEPS
    return op.loop(_MOST_STEPS, step, start, *state, unroll=unroll, until=lambda reach, *_: reach >= length)[1:]


def running(op: Op, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """`scan` for one tensor."""
    return scan(op, lambda earlier, later: [combine(*earlier, *later)], [x], dim)[0]


def steps_over(
    op: Op, count: Size, step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], rows: Sequence[Sequence[Size]]
) -> list[Tensor]:
    """A recurrence. `step(t, *state)` gives the next state and then a row of each result, of the sizes in `rows`."""
    if count == 0:
        return [*state, *(op.full([0, *sizes], 0, state[0].dtype) for sizes in rows)]
    found = op.loop(count, step, *state, unroll=_LONGEST_UNROLLED)
    return [*found[: len(state)], *(x.reshape([count, *sizes]) for x, sizes in zip(found[len(state) :], rows))]
