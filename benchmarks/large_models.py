"""The inputs of tool.py: `python benchmarks/large_models.py NAME PATH`."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

ATEN = "org.pytorch.aten"


def vit(path):
    """At opset 13, each of the twelve attention calls falls back to an ATen node."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.vit_b_16().eval()
    torch.nn.init.normal_(model.heads.head.weight, std=0.02)
    torch.backends.mha.set_fastpath_enabled(False)
    fallback = torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (torch.randn(1, 3, 224, 224),), path, dynamo=False, opset_version=13, operator_export_type=fallback
        )


def _save(path, nodes, shape, initializers):
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("v0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], initializers)
    imports = [helper.make_opsetid("", 13), helper.make_opsetid(ATEN, 1)]
    Path(path).write_bytes(helper.make_model(graph, opset_imports=imports, ir_version=8).SerializeToString())


def _node(i, op_type, *others, **attributes):
    domain = ATEN if op_type == "ATen" else ""
    return helper.make_node(op_type, [f"v{i}", *others], [f"v{i + 1}"], f"n{i}", domain=domain, **attributes)


def chain(path, count):
    """One node in ten is an ATen pool."""
    steps = [("Sin",), ("Add", "v0"), ("Tanh",)] * 3
    nodes = [
        _node(i, *steps[i % 10]) if i % 10 < 9 else _node(i, "ATen", "three", "one", "one", operator="avg_pool1d")
        for i in range(int(count))
    ]
    _save(
        path,
        nodes,
        [2, 8, 16],
        [onnx.numpy_helper.from_array(np.array([n]), name) for n, name in ((3, "three"), (1, "one"))],
    )


def activations(path):
    """Each value takes 100 MB."""
    nodes = [_node(i, "Tanh") if i % 2 else _node(i, "ATen", operator="asinh") for i in range(6)]
    _save(path, nodes, [25, 1000, 1000], [])


def external(path, layers=40, width=4096):
    random, nodes, weights = np.random.default_rng(0), [], []
    with open(Path(path).with_name("weights.bin"), "wb") as file:
        for layer in range(layers):
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", file.tell()), ("length", 4 * width**2)):
                tensor.external_data.add(key=key, value=str(value))
            file.write((random.standard_normal((width, width), np.float32) / width**0.5).tobytes())
            weights.append(tensor)
            nodes += [_node(2 * layer, "MatMul", tensor.name), _node(2 * layer + 1, "ATen", operator="asinh")]
    _save(path, nodes, [2, width], weights)


if __name__ == "__main__":
    {"vit": vit, "chain": chain, "activations": activations, "external": external}[sys.argv[1]](*sys.argv[2:])
