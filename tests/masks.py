"""Runtimes whose faults a test chooses: ONNX Runtime behind a mask."""

from pathlib import Path

import onnx

from rewriter import Runtime, Target

MESSAGES = onnx.onnx_ml_pb2.__file__  # importing all of onnx would cost each new worker seconds


def faulty(log=None, newest=99, refuses=(), crashes=(), hangs=(), spoils=(), static=False, named=False, pairs=()):
    def run(path, feed, outputs):
        import os
        import runpy
        import time

        import onnxruntime

        model = runpy.run_path(MESSAGES)["ModelProto"].FromString(Path(path).read_bytes())
        nodes, present = model.graph.node, {node.op_type for node in model.graph.node}
        dims = [dim for it in model.graph.input for dim in it.type.tensor_type.shape.dim if not dim.dim_value]
        if log:
            with open(log, "a") as file:
                file.write("call\n")
        if model.opset_import[0].version > newest:
            raise RuntimeError("the opset is too new")
        if present & set(refuses) or (static and dims) or (named and not all(it.dim_param for it in dims)):
            raise RuntimeError("not on my watch")
        lengths = {
            (dim.dim_param, size)
            for it in model.graph.input
            for dim, size in zip(it.type.tensor_type.shape.dim, feed[it.name].shape)
            if dim.dim_param
        }
        if named and len(lengths) > len(dict(lengths)):
            raise RuntimeError("axes of one name differ")
        makers = {name: node.op_type for node in nodes for name in node.output}
        if any((makers.get(name), node.op_type) in pairs for node in nodes for name in node.input):
            raise RuntimeError("a fusion went wrong")
        if present & set(crashes):
            os.abort()
        if present & set(hangs):
            time.sleep(60)
        for node in nodes:
            if node.op_type in spoils:
                node.op_type = spoils[node.op_type]
        return onnxruntime.InferenceSession(model.SerializeToString()).run(outputs, feed)

    return Target("masked", runtime=Runtime("Masked", run, "onnxruntime"))


def altering(change, **fields):
    """`change(outputs, operators, feed)` gives the results in place of the right ones."""

    def run(path, feed, outputs):
        import runpy

        import onnxruntime

        model = runpy.run_path(MESSAGES)["ModelProto"].FromString(Path(path).read_bytes())
        right = onnxruntime.InferenceSession(path).run(outputs, feed)
        return change(right, [node.op_type for node in model.graph.node], feed)

    return Target("altered", runtime=Runtime("Altered", run, "onnxruntime", **fields))
