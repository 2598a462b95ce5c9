"""Rockchip's RKNN-Toolkit2: its compiler, without quantisation, and its simulator, which rounds to float16."""

import os
import re
import signal
from typing import Any

import numpy as np

from .interface import AS_IN_ONNX, CHANNELS_LAST, input_shapes, port
from .printing import Printed

# A row of the compiler's table of layers: the number, the operator, the type, where it runs, ..., the node's name.
_LAYER_OFF_THE_NPU = r"\] \d+ +(\w+) +\w+ +[CG]PU +(.*)"
_COMPUTE_NOTHING = ("InputOperator", "OutputOperator", "Reshape")
_ERROR = r"E RKNN: \S+ (.*)"
_HARMLESS = "Unkown op target"  # sic; it prints that for each layer that it gives to the CPU
_FUSION = r"\w+: remove node = .*, add node = \[.+\]"
_REPETITIONS, _LONGEST_CIRCLE = 30, 12


class Model:
    _kit: Any = None

    def __init__(self, path: str, chip: str) -> None:
        import onnx
        from rknn.api import RKNN

        self._shapes = input_shapes(onnx.load(path, load_external_data=False).graph)
        self._outputs: list[dict[str, Any]] = []
        sizes = [list(shape) for shape in self._shapes.values()]
        with Printed() as log:
            self._kit = RKNN(verbose=True)  # only then does it say where each layer runs
            _step(self._kit.config, target_platform=chip)
            _step(self._kit.load_onnx, path, list(self._shapes), sizes)
            _build(self._kit, log)
            _step(self._kit.init_runtime)
        self._layers = re.findall(_LAYER_OFF_THE_NPU, log.text)
        # The simulator runs the ONNX graph, so it succeeds even where the compiler did not.
        if errors := [line for line in re.findall(_ERROR, log.text) if not line.startswith(_HARMLESS)]:
            raise RuntimeError("; ".join(dict.fromkeys(errors)))
        if not self._layers:  # the inputs are always among them
            raise RuntimeError("the compiler printed no table of layers")

    def __del__(self) -> None:
        if self._kit is not None:
            self._kit.release()

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        arrays = [feed[name] for name in self._shapes]
        arrays = [it.astype(np.float32) if it.dtype == np.float64 else it for it in arrays]
        with Printed() as log:
            try:
                results = self._kit.inference(arrays, ["nchw"] * len(arrays))
            except Exception as error:
                raise RuntimeError(_cause(error)) from None
        if results is None:
            raise RuntimeError(f"the simulator gave nothing: {log.text[-300:]}")
        self._types = [it.dtype.name for it in arrays]
        self._outputs = [port(name, name, it.shape, it.dtype.name) for name, it in zip(outputs, results)]
        return results

    def fell_back(self) -> list[str]:
        found = []
        for op_type, rest in self._layers:
            if op_type not in _COMPUTE_NOTHING:
                name = rest.partition(":")[2].strip()
                found.append(f"{name} ({op_type})".strip())
        return found

    def converted(self) -> dict[str, Any]:
        """The board's interface takes four axes with the channels last, unless it is told otherwise."""
        with Printed():
            _step(self._kit.export_rknn, os.path.abspath("converted.rknn"))
        inputs = []
        for (name, shape), dtype in zip(self._shapes.items(), self._types):
            if len(shape) == 4:
                inputs.append(port(name, name, (shape[0], *shape[2:], shape[1]), dtype, CHANNELS_LAST))
            else:
                inputs.append(port(name, name, shape, dtype, AS_IN_ONNX))
        return {"files": ["converted.rknn"], "inputs": inputs, "outputs": self._outputs}


def _build(kit: Any, log: Printed) -> None:
    """Some fusions undo each other for ever. Its log shows that at once, and says at which nodes."""

    def stop_if_in_a_circle(*_: object) -> None:
        steps = re.findall(_FUSION, re.sub(r"#\d+", "", log.latest(2**18)))  # it numbers the nodes that it makes
        last = steps[-_REPETITIONS * _LONGEST_CIRCLE :]
        if circle := sorted(it for it in set(last) if last.count(it) >= _REPETITIONS):
            raise RuntimeError(f"its optimiser goes in a circle: {'; '.join(circle)}")

    signal.signal(signal.SIGVTALRM, stop_if_in_a_circle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3, 0.3)
    try:
        _step(kit.build, do_quantization=False)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _step(function: Any, *arguments: Any, **keywords: Any) -> None:
    try:
        status = function(*arguments, **keywords)
    except Exception as error:
        raise RuntimeError(_cause(error)) from None
    if status:
        raise RuntimeError(f"{function.__name__} returned {status}")


def _cause(error: Exception) -> str:
    """Its message is a whole traceback, whose last frame ends with indented lines of source."""
    return re.sub(r'(?s)^.*File "[^\n]*\n( +[^\n]*\n)*', "", str(error)).strip() or type(error).__name__
