"""MNN on the CPU, after its converter."""

import os
from typing import Any

import numpy as np

from .interface import port


class Module:
    def __init__(self, path: str) -> None:
        import _tools as converter  # what `mnnconvert` calls, without its upload of a machine id
        from MNN import expr

        self.file = os.path.abspath("converted.mnn")
        if os.path.exists(self.file):
            os.remove(self.file)
        converter.mnnconvert(["", "-f", "ONNX", "--modelFile", path, "--MNNModel", self.file, "--keepInputFormat=1"])
        if not os.path.exists(self.file):
            raise RuntimeError("the converter refused it")
        slots = expr.get_inputs_and_outputs(expr.load_as_dict(self.file))[0]
        self._types = {name: slot.dtype for name, slot in slots.items()}
        self._module: Any = None
        self._shapes: Any = None

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        from MNN import expr, nn

        types: Any = {
            expr.float: np.float32,
            expr.int: np.int32,
            expr.uint8: np.uint8,
            getattr(expr, "int8", None): np.int8,
        }
        inputs = {
            name: expr.const(
                np.array(x, types[self._types[name]], order="C"), list(x.shape), expr.NCHW, self._types[name]
            )
            for name, x in feed.items()
            if name in self._types
        }
        shapes = [array.shape for array in feed.values()]
        if shapes != self._shapes:
            self._module, self._shapes = nn.load_module_from_file(self.file, list(inputs), outputs), shapes
        results = self._module.forward(list(inputs.values()))
        if len(results) < len(outputs):
            raise RuntimeError("it was converted, but does not run")
        results = [expr.convert(it, expr.NCHW) if it.data_format == expr.NC4HW4 else it for it in results]
        arrays = [np.reshape(np.array(it.read()) if it.size else [], it.shape) for it in results]
        self._inputs = [port(name, name, feed[name].shape, types[self._types[name]].__name__) for name in inputs]
        self._outputs = [port(name, name, it.shape, it.dtype.name) for name, it in zip(outputs, arrays)]
        return arrays

    def converted(self) -> dict[str, Any]:
        return {"files": [self.file], "inputs": self._inputs, "outputs": self._outputs}
