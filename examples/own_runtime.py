"""A runtime that rewriter does not ship: ONNX's own evaluator, which is written in NumPy.

python -m rewriter in.onnx out.onnx --rules examples/own_runtime.py --target evaluator
"""

from rewriter import Runtime, Target


def load(path):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(path)


def run(model, feed, outputs):
    return model.run(outputs, feed)


EVALUATOR = Target("evaluator", runtime=Runtime("ONNX's evaluator", run, module="onnx", load=load))
