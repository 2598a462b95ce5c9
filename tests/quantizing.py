"""Small models, what ONNX Runtime's own tools make of them, and the comparison of a rewrite with its kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import randn
from graphs import parse

from rewriter import rewrite
from rewriter.testing import one_node_model


def row(op_type, *arrays, **attributes):
    return pytest.param(op_type, arrays, attributes, id=op_type)


def with_weights(text, opset=17, **weights):
    """A weight is an array, or the shape of a random one."""
    model = parse(text, opset, ir_version=10)
    del model.opset_import[1:]
    for name, it in weights.items():
        array = it if isinstance(it, np.ndarray) else randn(*it, seed=name) / np.float32(np.sqrt(it[0]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def mlp():
    text = """mlp (float[batch, 72] x) => (float[batch, 10] y) {
        a = MatMul(x, w) b = Add(a, bias) c = Relu(b) y = MatMul(c, v) }"""
    return with_weights(text, w=(72, 256), bias=(256,), v=(256, 10))


def cnn():
    text = """cnn (float[batch, 3, 8, 8] x) => (float[batch, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w, bias) b = LeakyRelu<alpha = 0.2>(a) c = Conv<group = 32>(b, depthwise)
        d = Sigmoid(c) e = Mul(b, d) f = Add(e, a) g = MaxPool<kernel_shape = [2, 2]>(f) h = Conv(g, u)
        i = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(h) j = Concat<axis = 1>(i, i)
        k = GlobalAveragePool(j) l = Flatten(k) m = Gemm<transB = 1>(l, v, last) y = Softmax(m) }"""
    shapes = {"w": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 1, 1), "u": (16, 32, 3, 3), "v": (5, 32)}
    return with_weights(text, **shapes, last=(5,))


def saved_by_a_session(source, path, level="ORT_ENABLE_ALL"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    return onnx.load(path)


def run_exactly(model, feeds):
    """Without the optimiser, whose integer kernels round otherwise, or threads, each of which rounds by itself."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def weight_bytes(model):
    return sum(tensor.ByteSize() for tensor in model.graph.initializer)


def one_node(operator, *arrays, fed=1, outputs=1, opset=17, **attributes):
    """The first `fed` arrays are inputs with a dynamic first axis, and the others weights."""
    model, feeds = one_node_model(operator, *arrays, attributes=attributes, outputs=[None] * outputs, opset=opset)
    for info in model.graph.input[fed:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(info.name), info.name))
    del model.graph.input[fed:]
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim[:1]:
            dim.dim_param = f"{info.name}_rows"
    for entry in model.opset_import:
        entry.version = {"ai.onnx.ml": 5 if operator.endswith("::TreeEnsemble") else 3}.get(entry.domain, entry.version)
    return model, feeds


def proven(model, feeds=None, **options):
    """The rewritten model, once the check has held each new node against its oracle."""
    result = rewrite(model, inputs=feeds, **options)
    assert result.report.verdict == "equivalent", result.report.unchecked
    assert result.report.rewrites and all(it.check for it in result.report.rewrites)
    assert options.get("target") or {node.domain for node in result.model.graph.node} == {""}
    return result
