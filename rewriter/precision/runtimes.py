"""The true 16-bit file has to load and be right in ONNX Runtime, and in the target's runtime if that is asked.

Where it is not, the operators at fault go back to float32.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..bisection import first_failing
from ..check.outputs import no_spread
from ..check.whole_model import WholeModel
from ..check.yardstick import Yardstick
from ..graph.draft import Draft
from ..passes.validate import validate
from ..runtimes.failures import CannotFeed, CannotLoad, Rejected
from ..search.answers import Answer, Refused, Right, Wrong
from ..search.oracle import Oracle
from .index import PRODUCTS, Index
from .mixing import Choice, mixed, without_islands

_MOST_OPERATORS = 6  # that are found at fault, before all arithmetic goes back to float32


@dataclass(frozen=True)
class Tried:
    choice: Choice
    draft: Draft
    files: Sequence[Path]
    answer: Answer
    fault: str  # with the runtime's name


@dataclass
class Runtimes:
    index: Index
    yardstick: Yardstick  # whose judge has the limit of `--max-error`
    stage: Callable[[Draft], Sequence[Path]]
    oracle: Oracle | None
    needs_cpu_kernels: bool

    def accepted(self, choice: Choice) -> tuple[Tried | None, dict[str, str]]:
        """The most of `choice` that they take, if any, and why each other node stays in float32."""
        kept: dict[str, str] = {}
        for turn in range(_MOST_OPERATORS + 2):
            tried = self._tried(choice)
            if not tried.fault:
                return tried, kept
            shutil.rmtree(tried.files[-1].parent)
            if not choice.nodes:
                break
            rest = self._only(choice, ())
            if turn < _MOST_OPERATORS:
                rest = self._without_the_cause(choice) or rest
            kept |= dict.fromkeys(choice.nodes - rest.nodes, tried.fault)
            choice = rest
        return None, kept

    def _only(self, choice: Choice, operators: Sequence[str]) -> Choice:
        """The weights of the other nodes are still stored in 16 bits."""
        steps = [self.index.steps[key] for key in choice.nodes]
        weights = {name for step in steps for name in self.index.weights_of(step)}
        nodes = without_islands(self.index, (step.key for step in steps if step.node.op_type in operators))
        return Choice(nodes, choice.stored | weights)

    def _without_the_cause(self, choice: Choice) -> Choice | None:
        """Operators are narrowed one more at a time, the products first, and the first that fails is left out."""
        found = {self.index.steps[key].node.op_type for key in choice.nodes}
        operators = sorted(found, key=lambda it: (it not in PRODUCTS, it))

        def fails(count: int) -> bool:
            tried = self._tried(self._only(choice, operators[:count]))
            shutil.rmtree(tried.files[-1].parent)
            return bool(tried.fault)

        count = first_failing(len(operators), fails)
        return self._only(choice, operators[: count - 1] + operators[count:]) if count else None

    def _tried(self, choice: Choice) -> Tried:
        draft = mixed(self.index, choice)
        validate(draft)
        files = self.stage(draft)
        if words := self._fault_on_the_cpu(files[-1], draft):
            return Tried(choice, draft, files, Refused(words), f"ONNX Runtime fails on it: {words}")
        if self.oracle is None:
            return Tried(choice, draft, files, Right(), "")
        answer = self.oracle.ask_whole(files[-1], draft, self.yardstick)
        fault = f"{self.oracle.name} fails on it: {answer.words}" if isinstance(answer, Refused | Wrong) else ""
        return Tried(choice, draft, files, answer, fault)

    def _fault_on_the_cpu(self, file: Path, draft: Draft) -> str:
        """With the optimiser on, as users have it."""
        model, yardstick = WholeModel(file, draft.weights), self.yardstick
        try:
            model.load(optimise=True)
            for run in yardstick.runs[:1]:
                got = model.opened(run.opening).run(run.feeds, optimise=True)
                for found in yardstick.judge(got, yardstick.wanted(run), run.against, no_spread):
                    if found.problem:
                        return f"{found.subject}: {found.problem}"
        except CannotFeed:
            pass
        except (CannotLoad, Rejected) as error:
            if self.needs_cpu_kernels or "Could not find an implementation" not in str(error):
                return str(error)
        return ""
