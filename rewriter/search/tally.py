"""The runs of the whole model in one process: their order, and what they add up to."""

from ..check.allowances import Allowance, Ledger
from ..check.outputs import OutputJudge, is_decided_by_rounding
from ..check.whole_model import Outputs
from ..check.yardstick import Run, Yardstick
from ..record import Comparison
from .answers import Wrong
from .comparing import Comparer, where_it_counts


def runs_of(yardstick: Yardstick) -> list[Run]:
    """In the order in which a runtime meets them: small images late, and last a witness, which has its own file."""
    return sorted(yardstick.runs, key=lambda run: (run.is_witness, run.has_a_small_image and not run.is_given))


class Tally:
    """The comparisons of one process's runs of the whole model."""

    def __init__(self, yardstick: Yardstick, judge: OutputJudge, compare: Comparer) -> None:
        self._yardstick, self._judge, self._compare = yardstick, judge, compare
        self.comparisons: list[Comparison] = []
        self.used = Ledger()
        self.has_compared = self._has_run_a_usual_size = False

    def may_refuse(self, run: Run) -> bool:
        if run.is_given or not run.has_a_small_image or not self._has_run_a_usual_size or run.is_witness:
            return False
        self.used.add(Allowance.SMALL_IMAGE, run.sample.name)
        return True

    def add(self, run: Run, got: Outputs, number: int) -> Wrong | None:
        self._has_run_a_usual_size |= run.is_given or not run.has_a_small_image
        want = self._yardstick.wanted(run) if run.outputs else run.sample.expected
        if run.has_missing_values:
            counted = {name: where_it_counts(it, want.get(name)) for name, it in got.items()}
            if any(counted[name] is not it for name, it in got.items()):
                self.used.add(Allowance.MISSING_STAYS, run.sample.name)
            got = counted
        spread = self._yardstick.spread(run)
        found = self._compare(got, want, self._judge, spread)
        if found and (problem := found[-1].problem):
            if run.is_given or not self.has_compared:
                return Wrong(problem, found[-1], number, self._judge.spread_beyond_excuse(found[-1], want, spread))
            if not is_decided_by_rounding(found[-1], spread):
                return Wrong(problem, found[-1], number)
            self.used.add(Allowance.UNDECIDED_INPUT, run.sample.name)
            return None
        self.has_compared |= bool(run.outputs or want)
        self.comparisons += found
        self.used.add_those_of(found)
        return None
