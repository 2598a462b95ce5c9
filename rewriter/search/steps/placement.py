"""Gives other forms to the nodes that an accelerator leaves to the CPU."""

from collections.abc import Iterator

from ..candidate import Candidate, Context, Proposal
from .signatures import avoiding_all_that_fail


def on_the_accelerator(best: Candidate, context: Context) -> Iterator[Proposal]:
    if best.on_the_cpu and (proposal := avoiding_all_that_fail(best, context, cpu_is_a_fault=True)):
        yield proposal
