"""How an input or an output of a converted file is described to the user."""

from typing import Any

AS_IN_ONNX, CHANNELS_LAST = "as in ONNX", "channels last"


def port(name: str, onnx_name: str, shape: Any, dtype: str, layout: str = AS_IN_ONNX) -> dict[str, Any]:
    return {"name": name, "onnx_name": onnx_name, "shape": [int(it) for it in shape], "type": dtype, "layout": layout}


def declared_shape(info: Any) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim)


def input_shapes(graph: Any) -> dict[str, tuple[int, ...]]:
    """Of a static graph. An input that has a default is a weight to a converter."""
    weights = {tensor.name for tensor in graph.initializer}
    return {info.name: declared_shape(info) for info in graph.input if info.name not in weights}
