"""Makes un-runnable ONNX files run. The names below are the whole public API, with `rewriter.testing`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import Result, rewrite
    from .authoring.builder import Op
    from .authoring.complex import Complex
    from .authoring.pattern import pattern
    from .authoring.promotion import INT_TO_FLOAT, SAME_TYPE, result_type
    from .authoring.rule import aten, node
    from .authoring.surgeon import graphsurgeon
    from .authoring.tensor import Array, DType, Producer, Size, Tensor
    from .errors import CheckError, InputError, RewriterError, UncheckedWarning, Unsupported, UnsupportedError
    from .exporting import export
    from .graph.matching import Tree
    from .graph.target import Limit, Runtime, Target, Use
    from .graph.traits import ELEMENTWISE, MOVERS
    from .record import Report

__all__ = [
    "ELEMENTWISE",
    "INT_TO_FLOAT",
    "MOVERS",
    "SAME_TYPE",
    "Array",
    "CheckError",
    "Complex",
    "DType",
    "InputError",
    "Limit",
    "Op",
    "Producer",
    "Report",
    "Result",
    "RewriterError",
    "Runtime",
    "Size",
    "Target",
    "Tensor",
    "Tree",
    "UncheckedWarning",
    "Unsupported",
    "UnsupportedError",
    "Use",
    "aten",
    "export",
    "graphsurgeon",
    "node",
    "pattern",
    "result_type",
    "rewrite",
]

# Loaded on first use, so that `--help` does not wait for onnx.
_HOMES = {
    "authoring.builder": "Op",
    "authoring.complex": "Complex",
    "authoring.pattern": "pattern",
    "authoring.promotion": "INT_TO_FLOAT SAME_TYPE result_type",
    "authoring.rule": "aten node",
    "authoring.surgeon": "graphsurgeon",
    "authoring.tensor": "Array DType Producer Size Tensor",
    "graph.matching": "Tree",
    "graph.target": "Limit Runtime Target Use",
    "graph.traits": "ELEMENTWISE MOVERS",
    "errors": "CheckError InputError RewriterError UncheckedWarning Unsupported UnsupportedError",
    "exporting": "export",
    "api": "Result rewrite",
    "record": "Report",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(importlib.import_module(f".{home}", __name__), name)
        raise AttributeError(f"module 'rewriter' has no attribute {name!r}")
