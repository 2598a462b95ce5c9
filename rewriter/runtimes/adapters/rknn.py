"""Rockchip's RKNN-Toolkit2: its compiler, without quantisation, and its simulator, which rounds to float16."""

import collections
import logging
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
_SILENCE, _NODES_A_SECOND, _BYTES_A_SECOND = 3, 100, 1e7  # the CPU time between two fusions that means a hang


class Model:
    _kit: Any = None

    def __init__(self, path: str, chip: str) -> None:
        import onnx
        from rknn.api import RKNN

        graph = onnx.load(path, load_external_data=False).graph
        patience = _SILENCE + len(graph.node) / _NODES_A_SECOND + os.path.getsize(path) / _BYTES_A_SECOND
        self._shapes = input_shapes(graph)
        if scalars := [name for name, shape in self._shapes.items() if not shape]:
            raise RuntimeError(f"it takes no scalar as an input, and {scalars[0]} is one")
        self._outputs: list[dict[str, Any]] = []
        sizes = [list(shape) for shape in self._shapes.values()]
        with Printed() as log:
            self._kit = RKNN(verbose=True)  # only then does it say where each layer runs
            _step(self._kit.config, target_platform=chip)
            _step(self._kit.load_onnx, path, list(self._shapes), sizes)
            _build(self._kit, _Fusions(log, patience))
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


class _Fusions(logging.Handler):
    """Follows the optimiser's log. Some fusions undo each other for ever, and after others it hangs in silence."""

    def __init__(self, log: Printed, patience: float) -> None:
        super().__init__()
        self._log, self._patience = log, patience
        self._steps: collections.deque[str] = collections.deque(maxlen=_REPETITIONS * _LONGEST_CIRCLE)

    def emit(self, record: logging.LogRecord) -> None:
        line = re.sub(r"#\d+", "", record.getMessage()).strip()  # it numbers the nodes that it makes
        self.watch(line if "remove node" in line else "")
        if re.search(_FUSION, line):
            self._steps.append(line)
            if self._steps.count(line) >= _REPETITIONS:
                circle = sorted(it for it in set(self._steps) if self._steps.count(it) >= _REPETITIONS - 1)
                raise RuntimeError(f"its optimiser goes in a circle: {'; '.join(circle)}")

    def watch(self, fusion: str) -> None:
        """No Python runs during such a hang, so the timer's signal is left to end the process. "" stops the timer."""
        self._log.last_words(fusion and f"its optimiser hangs after {fusion}")
        signal.setitimer(signal.ITIMER_VIRTUAL, self._patience if fusion else 0)


def _build(kit: Any, fusions: _Fusions) -> None:
    logger = logging.getLogger("rknnLogger")
    logger.addHandler(fusions)
    try:
        _step(kit.build, do_quantization=False)
    finally:
        logger.removeHandler(fusions)
        fusions.watch("")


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
