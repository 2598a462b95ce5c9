"""The runtimes that `--target` knows."""

from rewriter import Limit, Target, Use


def drops_a_window(use: Use) -> bool:
    """Whether a `ceil_mode` pool's last window would start past the input, at a size that is known."""
    get, shape = use.attributes.get, use.shape()
    if not get("ceil_mode") or shape is None or get("auto_pad", "NOTSET") != "NOTSET":
        return False
    n = len(shape) - 2
    pads = get("pads", [0] * 2 * n)
    windows = zip(
        shape[2:], get("kernel_shape", ()), get("strides", [1] * n), get("dilations", [1] * n), pads, pads[n:]
    )
    return any(
        -(-(size + before + after - dilation * (kernel - 1) - 1) // stride) * stride >= size + before
        for size, kernel, stride, dilation, before, after in windows
        if isinstance(size, int) and stride > 0
    )


ONNX = Target(
    "onnx",
    [
        Limit(
            "AveragePool LpPool MaxPool",
            "below opset 22, shape inference counts a last window that the runtime drops",
            lambda use: use.opset < 22 and drops_a_window(use),
        )
    ],
    base=None,
    version="ONNX Runtime 1.32",
    source="measured",
)
ONNXRUNTIME = Target("onnxruntime", version="ONNX Runtime 1.32", keeps=["com.microsoft"])
