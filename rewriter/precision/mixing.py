"""Writes the draft in which some nodes compute in 16 bits. A tensor is cast at most once each way in a graph.

The inputs and outputs of the model, and of each subgraph, keep their types.
"""

from collections import ChainMap
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.draft import Draft
from ..graph.retyping import converted, copied, inner_graphs, without_idle_casts
from ..graph.traits import MEASURES
from .index import FLOAT, LARGE, PRODUCTS, Index, key_of, takes_any_float

_Forms = MutableMapping[tuple[str, bool], str]  # by a tensor and whether it is narrow, the name that it has so


@dataclass(frozen=True)
class Choice:
    nodes: frozenset[str] = frozenset()  # that compute in 16 bits, by their keys
    stored: frozenset[str] = frozenset()  # weights that have 16 bits in the file, though a node reads them as float32


def mixed(index: Index, choice: Choice) -> Draft:
    return _Mixer(index, choice).draft


def without_islands(index: Index, nodes: Iterable[str]) -> frozenset[str]:
    """A connected region with neither a product nor a weight is not worth the casts around it."""
    narrow = {key: index.steps[key] for key in nodes}
    makers = {name: key for key, step in narrow.items() for name in step.outputs}
    neighbours: dict[str, list[str]] = {key: [] for key in narrow}
    for key, step in narrow.items():
        for maker in (makers[name] for name in step.inputs.values() if name in makers):
            neighbours[key].append(maker)
            neighbours[maker].append(key)
    if not any(step.node.op_type in PRODUCTS or index.weights_of(step) for step in index.steps.values()):
        return frozenset(narrow)
    pending = [key for key, step in narrow.items() if step.node.op_type in PRODUCTS or index.weights_of(step)]
    reached = set(pending)
    while pending:
        new = set(neighbours[pending.pop()]) - reached
        reached |= new
        pending += new
    return frozenset(reached)


class _Mixer:
    def __init__(self, index: Index, choice: Choice) -> None:
        self._index, self._choice, self._half = index, choice, index.half
        self._taken = {*index.types, *(name for node in index.nodes for name in (node.name, *node.output))}
        self._narrow = {name for key in choice.nodes for name in index.steps[key].outputs}
        self.draft = copied(index.draft)
        forms: _Forms = {}
        for name in index.weights:
            self._store(name, forms)
        self._rewrite(self.draft.skeleton.graph, forms)
        without_idle_casts(self.draft)

    def _fresh(self, name: str, is_narrow: bool) -> str:
        name = f"{name}/{(self._half if is_narrow else FLOAT).numpy().name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _reads_narrow(self, node: onnx.NodeProto, position: int) -> bool:
        key = key_of(node)
        return key in self._choice.nodes and position in self._index.steps[key].inputs

    def _store(self, name: str, forms: _Forms) -> None:
        tensor, readers = self._index.weights[name], self._index.readers[name]
        uses = [(node, i) for node in readers for i, it in enumerate(node.input) if it == name]
        wanted = {self._reads_narrow(*use) for use in uses if use[0].op_type not in MEASURES}
        if wanted == {True} or name in self._choice.stored:
            self.draft.weights[name] = converted(tensor, self._half)
            self._narrow.add(name)
        elif True in wanted and tensor.size < LARGE:
            forms[name, True] = self._fresh(name, True)
            self.draft.weights[forms[name, True]] = converted(tensor, self._half)

    def _rewrite(self, graph: onnx.GraphProto, forms: _Forms) -> None:
        nodes, results = [], {info.name for info in graph.output}
        for info in graph.value_info:
            if info.name in self._narrow:
                info.type.tensor_type.elem_type = self._half

        def declare(name: str, is_narrow: bool) -> None:
            graph.value_info.add(name=name).type.tensor_type.elem_type = self._half if is_narrow else FLOAT

        def cast(source: str, result: str, is_narrow: bool) -> None:
            to = int(self._half if is_narrow else FLOAT)
            nodes.append(onnx.helper.make_node("Cast", [source], [result], self._fresh(result, is_narrow), to=to))

        for node in graph.node:
            for inner in inner_graphs(node):
                self._rewrite(inner, ChainMap({}, forms))
            for position, name in enumerate(node.input):
                is_narrow = name in self._narrow
                wanted = is_narrow if takes_any_float(node) else self._reads_narrow(node, position)
                if wanted != is_narrow and (name, wanted) not in forms:
                    forms[name, wanted] = self._fresh(name, wanted)
                    cast(name, forms[name, wanted], wanted)
                    declare(forms[name, wanted], wanted)
                node.input[position] = forms.get((name, wanted), name)
            nodes.append(node)
            if key_of(node) not in self._choice.nodes:
                continue
            self._retype_attributes(node)
            for position, name in enumerate(node.output):
                if name in self._narrow and name in results:
                    node.output[position] = forms[name, True] = self._fresh(name, True)
                    forms[name, False] = name
                    declare(forms[name, True], True)
                    cast(forms[name, True], name, False)
        rewritten = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rewritten.node)

    def _retype_attributes(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Cast":
            next(it for it in node.attribute if it.name == "to").i = self._half
        elif node.op_type == "ConstantOfShape":
            fill = onnx.numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.zeros(1)
            del node.attribute[:]
            tensor = ir.serde.serialize_tensor(ir.tensor(fill.astype(self._half.numpy())))
            node.attribute.append(onnx.helper.make_attribute("value", tensor))
