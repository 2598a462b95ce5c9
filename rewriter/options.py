"""The keywords of `rewrite`. Each is also a flag of the command, and docs/usage.md explains them."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeAlias, TypedDict

from .errors import InputError

Location: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[str, int, int], None]  # the stage, how much is done, and of how much


class Keywords(TypedDict, total=False):
    opset: int | None
    keep_opset: bool
    target: Any
    only: Location | Sequence[str] | None
    forbid: Sequence[str]
    static: bool
    pin: Mapping[str, Any]
    max_rank: int | None
    start_at: Sequence[str]
    end_at: Sequence[str]
    dynamic_batch: bool
    batch_axis: Mapping[str, int]
    io_type: Mapping[str, Any]
    channels_first: Sequence[str]
    channels_last: Sequence[str]
    precision: str | None
    max_error: float | None
    rules: Sequence[Any]
    skip: Sequence[str]
    optimize: bool
    tune: bool
    tune_seconds: float | None
    no_zipmap: bool
    partial: bool
    data_file: str | None
    no_check: bool
    inputs: Location | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    expected: Location | Mapping[str, Any] | Sequence[Any] | None
    shape: Mapping[str, Sequence[int]]
    reference: str
    rtol: float | None
    atol: float | None
    seed: int
    runtime_python: Location | None
    target_option: Mapping[str, str]
    no_fallback: bool
    converted: Location | None
    fuse: Sequence[str]
    report: Location | None
    verbose: bool


_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("opset", "seed", "max_rank"), (Integral, "a whole number")),
    **dict.fromkeys(("rtol", "atol", "max_error", "tune_seconds"), (Real, "a number")),
    "inputs": (
        str | os.PathLike | Mapping | list | tuple,
        "a path, a dict of arrays by input name, or a list of those",
    ),
    "only": (str | os.PathLike | list | tuple | set, "the path of a list of operators, or their names"),
    "pin": (Mapping, "a dict such as {'sr': 16000}"),
    "shape": (Mapping, "a dict such as {'image': [2, 3, 64, 64]}"),
    "batch_axis": (Mapping, "a dict such as {'x': 1}"),
    "io_type": (Mapping, "a dict such as {'ids': 'int32'}"),
    "runtime_python": (str | os.PathLike, "the path of a Python interpreter"),
    "target_option": (Mapping, "a dict such as {'chip': 'rk3576'}"),
    "converted": (str | os.PathLike, "the path of the converted file"),
    "data_file": (str, "the name of a file"),
    "report": (str | os.PathLike, "the path of a .json or .html file"),
}
_TENSOR_NAMES = ("start_at", "end_at", "channels_first", "channels_last")
_HALVES = ("float16", "bfloat16")
_IO_TYPES = ("bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)), *_HALVES, "float32", "float64")


def _is_a_data_name(name: str) -> bool:
    is_plain = name.isprintable() and name.strip(".") != "" and not {"/", "\\"} & set(name)
    return is_plain and not name.lower().endswith((".onnx", ".json", ".html"))


@dataclass
class Options:
    opset: int | None = None
    keep_opset: bool = False
    target: Any = "onnx"
    only: Location | Sequence[str] | None = None
    forbid: Sequence[str] = ()
    static: bool = False
    pin: Mapping[str, Any] = field(default_factory=dict)
    max_rank: int | None = None
    start_at: Sequence[str] = ()
    end_at: Sequence[str] = ()
    dynamic_batch: bool = False
    batch_axis: Mapping[str, int] = field(default_factory=dict)
    io_type: Mapping[str, Any] = field(default_factory=dict)
    channels_first: Sequence[str] = ()
    channels_last: Sequence[str] = ()
    precision: str | None = None
    max_error: float | None = None
    rules: Sequence[Any] = ()
    skip: Sequence[str] = ()
    optimize: bool = False
    tune: bool = False
    tune_seconds: float | None = None
    no_zipmap: bool = False
    partial: bool = False
    data_file: str | None = None
    no_check: bool = False
    inputs: Any = None
    expected: Any = None
    shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    reference: str = "numpy"
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    runtime_python: Location | None = None
    target_option: Mapping[str, str] = field(default_factory=dict)
    no_fallback: bool = False
    converted: Location | None = None
    fuse: Sequence[str] = ()
    report: Location | None = None
    hard_inputs: bool = True  # no keyword: only `check_rule` leaves them out, where it repeats itself
    advises: bool = True  # no keyword: False in a run that only tries a piece of advice
    verbose: bool = False
    # The rest is for the command and for `export`.
    notes: Sequence[str] = ()
    progress: Progress = lambda stage, done, total: None

    def __post_init__(self) -> None:
        for name in ("forbid", "fuse", "rules", "skip", *_TENSOR_NAMES):
            if not isinstance(value := getattr(self, name), list | tuple | set):
                setattr(self, name, [value])
        self.optimize = self.optimize or self.tune

    def validate(self) -> None:
        for name, kinds in _KINDS.items():
            if (value := getattr(self, name)) is not None and not isinstance(value, kinds[0]):
                raise InputError(f"{name} takes {kinds[1]}, not {type(value).__name__}")
        if not all(isinstance(size, Integral) for sizes in self.shape.values() for size in sizes):
            raise InputError(f"shape takes {_KINDS['shape'][1]}")
        self._validate_interface()
        self._validate_precision()
        self._validate_tuning()
        if self.max_rank is not None and self.max_rank < 1:
            raise InputError(f"--max-rank must be 1 or more; it is {self.max_rank}")
        if self.data_file is not None and not _is_a_data_name(self.data_file):
            raise InputError(
                "--data-file takes a name without a folder, such as model.onnx_data, that no model or report "
                f"would have; not {self.data_file!r}"
            )
        if self.reference not in ("numpy", "torch"):
            raise InputError(f"--reference takes numpy or torch, not {self.reference!r}")
        if self.opset is not None and self.keep_opset:
            raise InputError("--opset and --keep-opset contradict each other; pass one of them")
        if self.expected is not None and self.inputs is None:
            raise InputError("--expected needs the --inputs that gave those outputs")
        if self.expected is not None and self.no_check:
            raise InputError("--expected and --no-check contradict each other; pass one of them")
        for name, value in (("rtol", self.rtol), ("atol", self.atol), ("seed", self.seed)):
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"--{name} must be zero or more, and finite; it is {value}")
        if self.report is not None and not os.fspath(self.report).lower().endswith((".json", ".html")):
            raise InputError(f"--report takes a .json or .html file, not {os.fspath(self.report)}")

    def _validate_interface(self) -> None:
        for name in _TENSOR_NAMES:
            if not all(isinstance(it, str) for it in getattr(self, name)):
                raise InputError(f"{name} takes the names of tensors")
            setattr(self, name, list(dict.fromkeys(getattr(self, name))))
        for name in set(self.channels_first) & set(self.channels_last):
            raise InputError(f"--channels-first and --channels-last both name {name}; pass one of them")
        if not all(isinstance(axis, Integral) for axis in self.batch_axis.values()):
            raise InputError(f"batch_axis takes {_KINDS['batch_axis'][1]}")
        self.io_type = {name: getattr(kind, "__name__", str(kind)) for name, kind in self.io_type.items()}
        for kind in self.io_type.values():
            if kind not in _IO_TYPES:
                raise InputError(f"--io-type takes one of {', '.join(_IO_TYPES)}; not {kind!r}")

    def _validate_precision(self) -> None:
        if self.precision not in (None, *_HALVES):
            raise InputError(f"--precision takes float16 or bfloat16, not {self.precision!r}")
        if self.max_error is not None and self.precision is None:
            raise InputError("--max-error needs --precision; --rtol and --atol set the tolerances of the check")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise InputError(f"--max-error must be above zero, and finite; it is {self.max_error}")
        if self.precision and self.no_check:
            raise InputError("--precision chooses by running the model, so it cannot go with --no-check")

    def _validate_tuning(self) -> None:
        if self.tune_seconds is not None and not self.tune:
            raise InputError("--tune-seconds is the budget of --tune, so it needs that flag too")
        if self.tune_seconds is not None and not 0 < self.tune_seconds < math.inf:
            raise InputError(f"--tune-seconds must be above zero, and finite; it is {self.tune_seconds}")
        if self.tune and self.no_check:
            raise InputError("--tune chooses by running the model, so it cannot go with --no-check")
