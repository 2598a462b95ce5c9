"""Opens a model at inner values, by name: some become inputs and some outputs.

So two models can be fed the same random draws, or be compared before an output that shows nothing.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from ..graph.nodes import DType, onnx_type
from ..runtimes.failures import CannotLoad


@dataclass(frozen=True)
class Opening:
    fed: Mapping[str, Any] = field(default_factory=dict)
    shown: Mapping[str, DType] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.fed or self.shown)

    @property
    def form(self) -> object:
        """Openings of one form share a file."""
        return tuple(self.fed), tuple(self.shown)

    def output_for(self, name: str) -> str:
        """A value that is fed is still computed, under another name."""
        return f"{name}/computed" if name in self.fed else name

    def of(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """An opened copy. Raises CannotLoad if the model lacks one of the values."""
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        graph = copy.graph
        made = {name for node in graph.node for name in node.output}
        if lost := [name for name in (*self.fed, *self.shown) if name not in made]:
            raise CannotLoad(f"the value {lost[0]} is no longer in the model")
        declared = {info.name: info.type for info in graph.value_info if _is_static(info)}
        nodes = [node for node in graph.node if not self._is_replaced(node)]
        for node in nodes:
            node.output[:] = map(self.output_for, node.output)
        infos = [info for info in graph.value_info if info.name not in self.fed and info.name not in self.shown]
        for repeated, items in ((graph.node, nodes), (graph.value_info, infos)):
            del repeated[:]
            repeated.extend(items)  # type: ignore[arg-type]
        for number, (name, array) in enumerate(self.fed.items()):
            axes = [f"fed{number}_{axis}" for axis in range(array.ndim)]
            dynamic = onnx.helper.make_tensor_type_proto(onnx_type(array.dtype), axes)
            graph.input.add(name=name, type=declared.get(name, dynamic))
        listed = {info.name for info in graph.output}
        for name, dtype in self.shown.items():
            if self.output_for(name) not in listed:
                unshaped = onnx.helper.make_tensor_type_proto(onnx_type(dtype), None)
                graph.output.add(name=self.output_for(name), type=declared.get(name, unshaped))
        return copy

    def of_file(self, file: Path) -> Path:
        """The file itself, or an opened copy beside it."""
        if not self:
            return file
        copy = file.with_name(f"{file.name}.{'shown' if self.shown else 'fed'}.onnx")
        copy.write_bytes(self.of(onnx.load(file, "protobuf", load_external_data=False)).SerializeToString())
        return copy

    def _is_replaced(self, node: onnx.NodeProto) -> bool:
        return all(name in self.fed and name not in self.shown for name in node.output if name)


def _is_static(info: onnx.ValueInfoProto) -> bool:
    tensor = info.type.tensor_type
    return tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)


def feedable(graph: onnx.GraphProto, draws: Collection[str]) -> set[str]:
    """The draws that a node of this graph makes under that name, and nothing else."""
    nodes = (node for node in graph.node if all(name in draws for name in node.output if name))
    return {name for node in nodes for name in node.output if name}
