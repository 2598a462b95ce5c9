"""Finds the node at which ONNX Runtime crashes, by running ever fewer of a model's nodes in processes of their own."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .. import trail
from ..bisection import first_failing
from ..errors import InputError
from ..graph.traversal import label

_SHOWN_INPUTS = 4


def crash_in(
    model: bytes | Path, attempt: Callable[[bytes], object], feeds: Mapping[str, Any], sources: Sequence[ir.Node]
) -> InputError:
    """`attempt` repeats the fatal call on a part of `model`. `sources` are the user's nodes behind those of a piece."""
    proto = onnx.ModelProto.FromString(model if isinstance(model, bytes) else model.read_bytes())
    nodes = proto.graph.node

    def crashes(count: int) -> bool:
        child = multiprocessing.get_context("fork").Process(target=_try, args=(attempt, proto, count))
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        return (child.exitcode or 0) < 0

    position = first_failing(len(nodes), lambda last: crashes(last + 1))
    if sources and (position < len(nodes) or len(sources) == 1):
        source = sources[min(position, len(sources) - 1)]
        where = f"in the node {label(source)} ({source.op_type})"
    elif position < len(nodes):
        where = f"in the node {nodes[position].name or nodes[position].output[0]} ({nodes[position].op_type})"
    else:
        where = "but not again when the nodes were tried apart"
    shapes = [str(list(it.shape)) for it in feeds.values() if isinstance(it, np.ndarray)][:_SHOWN_INPUTS]
    when = f"on values of shape {', '.join(shapes)}" if shapes else "on loading"
    return InputError(
        f"ONNX Runtime crashed {when}, {where}. Empty or extreme values can do that; pass other --inputs, or --no-check"
    )


def _try(attempt: Callable[[bytes], object], model: onnx.ModelProto, count: int) -> None:
    """Runs in a child, so `model` is its own copy."""
    trail.current, graph = None, model.graph
    del graph.node[count:], graph.output[:]
    read = {name for node in graph.node for name in node.input}
    ends = [name for node in graph.node for name in node.output if name and name not in read]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
    with suppress(Exception, KeyboardInterrupt):
        attempt(model.SerializeToString())
