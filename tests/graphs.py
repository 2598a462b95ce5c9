"""Small models from ONNX's text format, and running them."""

import numpy as np
import onnx
import onnxruntime

from rewriter.cli import main

DOMAINS = '"org.pytorch.aten": 1, "acme": 1, "local": 1, "com.microsoft": 1'


def parse(text, opset=13, ir_version=8):
    """`aten.relu(x)` is short for the node of that name in PyTorch's domain."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, {DOMAINS}]>'
    return onnx.parser.parse_model(header + text.replace(" aten.", " org.pytorch.aten."))


def save(model, path, **options):
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, **options)
    return path


def run(model, feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, feeds)


def op_types(model):
    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return list(walk(model.graph))


def command(capsys, *arguments):
    """The exit code, and all that was printed."""
    code = main([str(it) for it in arguments])
    return code, "".join(capsys.readouterr())


def pooled(weights=(4, 3, 3, 3)):
    """A convolution and an ATen pool, with dynamic sizes."""
    model = parse("""
        net (float[batch, 3, height, width] x) => (float[batch, 4, 3, 2] y) <int64[2] size = {3, 2}> {
            [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)
            [pool] y = aten.adaptive_avg_pool2d(c, size)
        }""")
    array = np.random.default_rng(0).standard_normal(weights, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, "w"))
    return model
