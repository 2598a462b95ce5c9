"""The property that the rewrite of a random graph must have."""

import warnings

import onnx
import onnxruntime
from onnx import helper
from random_steps import WORLDS

import rewriter


def verdict(trial):
    """The error of a refusal, or else "right". Raises AssertionError where the result is wrong."""
    try:
        with warnings.catch_warnings(action="ignore", category=rewriter.UncheckedWarning):
            result = rewriter.rewrite(trial.model, **trial.keywords).model
    except (rewriter.UnsupportedError, rewriter.CheckError) as refusal:
        return refusal
    onnx.checker.check_model(result, full_check=True)
    session, opened = session_of(result, optimise=True), _opened(result)
    left = {it.name for it in result.graph.input}
    for world, feeds in trial.feeds.items():
        if trial.is_cut:
            feeds = {name: array for name, array in feeds.items() if name in left}
        problem = difference(session.run(None, feeds), trial.wanted[world])
        assert not problem, f"at {WORLDS[world]}: {problem}"
        _require_true_shapes(result, opened.run(None, feeds))
    return "right"


def session_of(model, optimise):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _opened(model):
    """A session that also gives every inner value, and is told no shape."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.output.extend(copy.graph.value_info)
    del copy.graph.value_info[:]
    for info in copy.graph.output:
        info.type.tensor_type.ClearField("shape")
    return session_of(copy, optimise=False)


def _require_true_shapes(model, arrays):
    """An output's names are the user's. Inside the graph, sizes of one name are equal."""
    named = {}
    for position, (info, array) in enumerate(zip((*model.graph.output, *model.graph.value_info), arrays)):
        dims = info.type.tensor_type.shape.dim
        for dim, size in zip(dims, array.shape, strict=info.type.tensor_type.HasField("shape")):
            declared = dim.dim_value if dim.HasField("dim_value") else size
            if dim.dim_param and position >= len(model.graph.output):
                declared = named.setdefault(dim.dim_param, size)
            assert declared == size, f"{info.name} is {array.shape}, against {helper.printable_type(info.type)}"


def difference(got, wanted):
    for ours, theirs in zip(got, wanted.values(), strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
        tolerance = 1e-3 * max(1, abs(theirs).max(initial=0))
        if not (abs(ours - theirs) <= tolerance).all():
            return f"an error of {abs(ours - theirs).max()}"
    return None
