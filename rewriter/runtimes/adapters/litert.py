"""LiteRT's interpreter on the CPU, after onnxsim and onnx2tf."""

import contextlib
import os
from typing import Any

import numpy as np

from .interface import AS_IN_ONNX, CHANNELS_LAST, declared_shape, input_shapes, port
from .printing import Printed

_FOLDER = "litert"  # always the same, since onnx2tf compiles its schema into each new one
_COPY, _CONVERTED = f"{_FOLDER}/model.onnx", f"{_FOLDER}/model_float32.tflite"


class Model:
    def __init__(self, path: str) -> None:
        import onnx
        import onnx2tf
        import onnxsim
        from ai_edge_litert.interpreter import Interpreter

        model = onnx.load(path)
        names = list(input_shapes(model.graph))
        os.makedirs(_FOLDER, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.remove(_CONVERTED)
        with Printed():
            # onnx2tf would start onnxsim in three new processes, and go on if that fails.
            with contextlib.suppress(Exception):
                model = onnxsim.simplify(model)[0]
            onnx.save(model, _COPY)  # it writes over the file that it is given
            try:
                onnx2tf.convert(
                    _COPY,
                    output_folder_path=_FOLDER,
                    keep_shape_absolutely_input_names=names,
                    not_use_onnxsim=True,
                    non_verbose=True,
                )
            except Exception as error:
                raise RuntimeError(str(error.__cause__ or error)) from None
        with open(_CONVERTED, "rb") as file:
            self._interpreter = Interpreter(model_content=file.read(), num_threads=1)
        self._interpreter.allocate_tensors()
        self._slots = dict(zip(names, self._interpreter.get_input_details()))
        if len(self._interpreter.get_input_details()) != len(names):
            raise RuntimeError(f"the converted model does not have the {len(names)} inputs of the original")
        self._declared = [(info.name, declared_shape(info)) for info in model.graph.output]

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        for name, slot in self._slots.items():
            array = feed[name]
            if array.ndim > 2 and array.shape != tuple(slot["shape"]):
                raise RuntimeError(f"the converted model wants {name} as {slot['shape']}, not as {list(array.shape)}")
            self._interpreter.set_tensor(slot["index"], array.astype(slot["dtype"]).reshape(slot["shape"]))
        self._interpreter.invoke()
        results = [self._interpreter.get_tensor(slot["index"]) for slot in self._interpreter.get_output_details()]
        for position, (result, (_, shape)) in enumerate(zip(results, self._declared)):
            if _layout(result.shape, shape) == CHANNELS_LAST:
                results[position] = np.moveaxis(result, -1, 1)
        return results

    def converted(self) -> dict[str, Any]:
        inputs = [_port(slot, name, AS_IN_ONNX) for name, slot in self._slots.items()]
        slots = zip(self._interpreter.get_output_details(), self._declared)
        outputs = [_port(slot, name, _layout(tuple(slot["shape"]), shape)) for slot, (name, shape) in slots]
        return {"files": [_CONVERTED], "inputs": inputs, "outputs": outputs}


def _port(slot: dict[str, Any], onnx_name: str, layout: str) -> dict[str, Any]:
    return port(slot["name"], onnx_name, slot["shape"], np.dtype(slot["dtype"]).name, layout)


def _layout(shape: tuple[int, ...], declared: tuple[int, ...]) -> str:
    """The file does not say. Where the sizes do not show it either, the output has to be right as it comes."""
    if len(shape) > 2 and shape != declared and (shape[0], shape[-1], *shape[1:-1]) == declared:
        return CHANNELS_LAST
    return AS_IN_ONNX
