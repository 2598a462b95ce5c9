"""What the search returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from ..graph.nodes import Node
from ..record import Comparison


@dataclass(frozen=True)
class Failure:
    """What a runtime did with one model. A `difference` means that it ran, and was wrong."""

    words: str
    difference: Comparison | None = None


@dataclass(frozen=True)
class Fault:
    """A failure on one kind of node, or on the file's form. `sources` are the original's nodes that had that kind."""

    subject: str
    failure: Failure
    sources: Sequence[ir.Node] = ()
    remedy: str = ""  # if that is not what replaced the sources


@dataclass(frozen=True)
class Culprit:
    """The node that could not be mended, and the smallest model that shows it."""

    node: Node | None
    failure: Failure
    model: onnx.ModelProto | None = None
    inputs: Mapping[str, Any] | None = None
    static_helps: bool = False


@dataclass(frozen=True)
class Answer:
    runtime: str  # with its version, if it was started
    not_run_because: str = ""
    was_run: bool = False
    computes: bool = True
    comparisons: Sequence[Comparison] = ()
    repairs: Sequence[Fault] = ()
    notes: Sequence[str] = ()
    culprit: Culprit | None = None
