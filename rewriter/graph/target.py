"""A target says which standard nodes may stay. It is data: rules know nothing of it, and it nothing of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .nodes import Array, DType, Shape, Value
from .ranges import Ranges

WHOLE_IN = {"float16": 2**11, "float32": 2**24}  # up to which each format holds every integer


@dataclass(frozen=True)
class Use:
    """One standard node, in the spelling of the model's opset, as a `Limit` sees it."""

    op_type: str
    attributes: Mapping[str, Any]
    outputs: int
    opset: int
    _inputs: Sequence[Value | None]

    def has(self, position: int) -> bool:
        return position < len(self._inputs) and self._inputs[position] is not None

    def shape(self, position: int = 0) -> Shape | None:
        """An int is a static size and a string a dynamic one. None if even the rank is unknown."""
        return self._input(position).shape

    def dtype(self, position: int = 0) -> DType | None:
        return self._input(position).dtype

    def constant(self, position: int) -> Array | None:
        return self._input(position).constant()

    def largest(self, position: int) -> float:
        """A bound on the elements of an input."""
        return Ranges()[self._input(position)].high

    def is_stored(self, position: int) -> bool:
        """Whether the input is a constant in the file, and not just computed from constants."""
        return self._input(position).is_stored

    @property
    def rank(self) -> int:
        """The most axes among the node's inputs and results."""
        ranks = [len(self.shape(i) or ()) for i in range(max(len(self._inputs), 2))]
        if self.op_type in ("ConstantOfShape", "Expand"):
            sizes = self.shape(1 if self.op_type == "Expand" else 0)  # the result has an axis for each
            ranks += [count for count in sizes or () if isinstance(count, int)]
        elif self.op_type == "Gather":
            ranks.append(ranks[0] + ranks[1] - 1)
        elif self.op_type == "OneHot":
            ranks.append(ranks[0] + 1)
        elif self.op_type == "GatherND" and isinstance(depth := (self.shape(1) or "?")[-1], int):
            ranks.append(ranks[0] + ranks[1] - 1 - depth - self.attributes.get("batch_dims", 0))
        elif self.op_type == "Einsum":
            ranks.append(sum(map(str.isalpha, self.attributes.get("equation", "").partition("->")[2])))
        return max(ranks)

    def _input(self, position: int) -> Value:
        return (self._inputs[position] if self.has(position) else None) or Value()


@dataclass(frozen=True)
class Limit:
    """Operators, separated by spaces, that a runtime refuses or gets wrong: always, or only `when` this holds."""

    op_types: str
    why: str
    when: Callable[[Use], object] | None = None
    faulty: bool = False  # ONNX Runtime itself fails on this form or gets it wrong, so the check does not ask it


@dataclass(frozen=True)
class Runtime:
    """A runtime that can be asked. Its functions get a process of their own; docs/adapters.md has the details."""

    name: str
    run: Callable[[Any, dict[str, Any], list[str]], Sequence[Any]]  # the file or its handle, inputs, outputs' names
    module: str = "numpy"  # that must be installed, and whose version the report names; several are split by spaces
    computes: bool = True  # False if it only loads or builds the model
    narrows: bool = False  # whether it may answer in a smaller type than the file declares
    image_sides: Sequence[int] = ()  # at which it picks other kernels, so that dynamic images are tried at them too
    load: Callable[..., Any] | None = None  # turns the path into the handle that `run` gets, once for all inputs
    fell_back: Callable[[Any], Sequence[str]] | None = None  # the nodes of a handle that are left to the CPU, by name
    converted: Callable[[Any], Mapping[str, Any]] | None = None  # a handle's `files`, `inputs` and `outputs`
    precision: str = "float32"  # or float16, if it computes all floats in that
    integer_bits: int = 64  # or 32, if it computes int64 in int32
    negative_indices: bool = True  # whether an index may count from the end
    max_rank: int | None = None  # the most axes that it handles well, if it has such a limit
    opset: int | None = None  # the newest that it takes, if that is known
    effort: float = 0.02  # about how many seconds a tiny model takes; a slow converter is asked less often
    effort_per_node: float = 0.0  # and how many more for each node
    compiles_when_run: bool = False  # whether it spends that on the first run at each size, and not on loading
    settings: Mapping[str, str] = field(default_factory=dict)  # the keywords of `load` that --target-option may set
    packages: str = ""  # whose versions the report names in place of the modules', split by spaces
    stand_in: str = ""  # what takes the place of the device, such as "in its simulator"


@dataclass(frozen=True)
class Target:
    """A runtime to deploy to. It has the limits of `base` as well as its own."""

    name: str
    limits: Sequence[Limit] = ()
    base: str | None = "onnx"
    version: str = ""
    source: str = ""
    keeps: Sequence[str] = ()  # domains, or single `domain::op_type`s, that may stay
    functions: bool = True  # whether the model's own functions may stay
    caveat: str = ""  # for the report of each run
    runtime: str | Runtime | None = None  # where the result has to run
    without_types: Sequence[str] = ()  # element types, by NumPy's names, that no node may compute in
    table: Sequence[Limit] = ()  # further limits, which apply only if the runtime cannot be asked
    on_the_cpu: Sequence[Limit] = ()  # yet more of those, with --no-fallback
    floats_up_to: int = 0  # truth values, and integers up to this, are computed in floats
    precision: str = "float32"  # or float16, if its runtime computes all floats in that
    merges_gathers: bool = False  # whether it takes two Gathers on one table for the same node
    drops_constant_outputs: bool = False  # whether it leaves out an output that depends on no input
    refuses_scalar_inputs: bool = False  # whether it needs an axis on each input of the model
    empty_axes: bool = False  # whether its runtime takes empty tensors, as ONNX Runtime does
    slow_at: Sequence[str] = ()  # operators that no clean-up brings in, and that a repair replaces first
    hangs_around: Sequence[str] = ()  # operators that are replaced first if its runtime hangs on a model
    static: bool = False  # whether every value needs a static shape
    max_rank: int | None = None  # the most axes that a value may have
    max_inputs: int | None = None  # the most inputs that a node may have

    @cached_property
    def _by_operator(self) -> dict[str, list[Limit]]:
        found: dict[str, list[Limit]] = {}
        for limit in self.limits:
            for op_type in limit.op_types.split():
                found.setdefault(op_type, []).append(limit)
        return found

    def limits_on(self, op_type: str) -> list[Limit]:
        return self._by_operator.get(op_type, [])

    def lacks(self, op_type: str) -> bool:
        """Whether it refuses the operator in every form."""
        return any(limit.when is None for limit in self.limits_on(op_type))

    def refusal(self, use: Use) -> str | None:
        """Why the node may not stay, if so."""
        return next((it.why for it in self.limits_on(use.op_type) if it.when is None or it.when(use)), None)

    def is_faulty(self, use: Use) -> bool:
        return any(it.faulty and (it.when is None or it.when(use)) for it in self.limits_on(use.op_type))
