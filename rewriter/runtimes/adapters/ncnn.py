"""ncnn on the CPU, in float32, after its converter pnnx."""

import importlib.util
import os
import re
import shutil
import subprocess
from typing import Any

import numpy as np

from .interface import AS_IN_ONNX, port
from .printing import Printed

_FOLDER = "pnnx"
_FILES = [f"{_FOLDER}/model.ncnn.param", f"{_FOLDER}/model.ncnn.bin"]
_NO_BATCH = 233  # how ncnn spells that
_SHORTCUTS = "use_bf16_storage use_fp16_arithmetic use_fp16_packed use_fp16_storage use_vulkan_compute"


class Net:
    """pnnx is told the inputs' sizes, so the model is converted when the first inputs come."""

    def __init__(self, path: str) -> None:
        self._path, self._sizes = path, ""

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        import ncnn

        sizes = ",".join(map(_as_pnnx_spells, feed.values()))
        if sizes != self._sizes or not sizes:
            self._script = _convert(self._path, sizes)
            self._net, self._sizes = _loaded(outputs), sizes
        extractor, results = self._net.create_extractor(), []
        self._inputs, self._outputs = [], []
        for number, (name, array) in enumerate(feed.items()):
            batch = self._batch_axis(rf'input\("in{number}".*')
            array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
            extractor.input(f"in{number}", ncnn.Mat(array, batch_index=batch).clone())
            self._inputs.append(_port(f"in{number}", name, array, batch))
        for number, name in enumerate(outputs):
            status, blob = extractor.extract(f"out{number}")
            if status:
                raise RuntimeError(f"it gives the error {status} for the output {name}")
            batch = self._batch_axis(rf"out{number}\.numpy\(")
            results.append(np.array(blob.numpy(batch_index=batch)))
            self._outputs.append(_port(f"out{number}", name, results[-1], batch))
        return results

    def converted(self) -> dict[str, Any]:
        return {"files": _FILES, "inputs": self._inputs, "outputs": self._outputs}

    def _batch_axis(self, before: str) -> int:
        """Only the example script that pnnx writes says which axis it took for the batch."""
        found = re.search(before + r"batch_index=(\d+)", self._script)
        return int(found[1]) if found else _NO_BATCH


def _as_pnnx_spells(array: Any) -> str:
    dtype = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{array.itemsize * 8}"
    return str(list(array.shape)).replace(" ", "") + dtype


def _convert(path: str, sizes: str) -> str:
    """Returns the example script. The program is run directly, because importing its package needs PyTorch."""
    package: Any = importlib.util.find_spec("pnnx")
    program = os.path.join(os.path.dirname(package.origin), "pnnx")
    shutil.rmtree(_FOLDER, ignore_errors=True)
    os.mkdir(_FOLDER)
    shutil.copyfile(path, f"{_FOLDER}/model.onnx")  # it writes beside its input
    command = [program, "model.onnx", "fp16=0", f"inputshape={sizes}"]
    ended = subprocess.run(command, cwd=_FOLDER, capture_output=True, check=False)
    if ended.returncode or not os.path.exists(_FILES[0]):
        last_lines = ended.stderr.decode(errors="replace").splitlines()[-3:]
        raise RuntimeError(f"pnnx ended with exit code {ended.returncode}: {' '.join(last_lines)}")
    with open(f"{_FOLDER}/model_ncnn.py", errors="replace") as script:
        return script.read()


def _loaded(outputs: list[str]) -> Any:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in _SHORTCUTS.split():
        setattr(net.opt, option, False)
    with Printed() as log:
        status = net.load_param(_FILES[0]) or net.load_model(_FILES[1])
    if status:  # pnnx writes even the layers that ncnn lacks
        said = log.text[-300:] or "it does not load the converted model"
        raise RuntimeError(said + _behind_missing_layers(said, outputs))
    return net


def _behind_missing_layers(said: str, outputs: list[str]) -> str:
    """ncnn stops at the first. Naming the outputs that need any of them spares the search many conversions."""
    spoiled: set[str] = set()
    with open(_FILES[0], errors="replace") as file:
        for line in file.readlines()[2:]:  # the type, the name, how many blobs go in and out, and then their names
            kind, _, reads, writes, *blobs = line.split()
            if "." in kind or f"layer {kind} " in said or not spoiled.isdisjoint(blobs[: int(reads)]):
                spoiled.update(blobs[int(reads) : int(reads) + int(writes)])
    names = [name for number, name in enumerate(outputs) if f"out{number}" in spoiled]
    return f" (for {', '.join(names)})" if names else ""


def _port(name: str, onnx_name: str, array: Any, batch: int) -> dict[str, Any]:
    layout = AS_IN_ONNX if batch == _NO_BATCH else f"{AS_IN_ONNX}, with batch_index={batch}"
    return port(name, onnx_name, array.shape, array.dtype.name, layout)
