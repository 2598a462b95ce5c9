"""ONNX has the channels on axis 1. Some vendors' nodes have them last."""

from rewriter import Tensor


def channels_first(x: Tensor, channels_last: bool = True) -> Tensor:
    return x.movedim(-1, 1) if channels_last else x


def channels_last_if(x: Tensor, channels_last: bool = True) -> Tensor:
    return x.movedim(1, -1) if channels_last else x
