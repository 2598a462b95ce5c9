"""Gives a fixed size to an output whose length depends on data, such as a detector's: `--static --shape boxes=100,4`.

The output is cut to that length or filled up with zeros, and a new output says how many of its places are true.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..errors import InputError
from ..graph.nodes import Array
from .editing import Editor, input_or_output

_OLDEST_OPSET = 11  # in which Pad takes computed amounts


@dataclass(frozen=True)
class Padding:
    output: str
    axis: int
    length: int
    count: str  # the name of the new output

    def __str__(self) -> str:
        return (
            f"{self.output} has {self.length} places on axis {self.axis}: the first {self.count} are true, zeros "
            "follow, and any further ones are left out"
        )

    def of(self, array: Array) -> Array:
        kept = array.take(range(min(self.length, array.shape[self.axis])), self.axis)
        missing = self.length - kept.shape[self.axis]
        return np.pad(kept, [(0, missing * (axis == self.axis)) for axis in range(array.ndim)])


def pad_output(editor: Editor, name: str, sizes: Sequence[int]) -> Padding:
    output = input_or_output("--shape", name, editor.graph)
    if editor.model.opset_imports[""] < _OLDEST_OPSET:
        raise InputError(f"--shape: to pad the output {name}, raise the model with --opset {_OLDEST_OPSET} first")
    axis, constant = _axis_that_data_decides(editor, output, sizes), editor.constant
    kept = editor.add(None, "Slice", output, constant([0]), constant([sizes[axis]]), constant([axis]))
    count = editor.add(None, "Gather", editor.add(None, "Shape", kept), constant([axis]))
    missing = editor.add(None, "Sub", constant([sizes[axis]]), count)
    before, behind = constant([0] * (len(sizes) + axis)), constant([0] * (len(sizes) - axis - 1))
    amounts = editor.add(None, "Concat", before, missing, *[behind] * (axis < len(sizes) - 1), axis=0)
    editor.replace_output(output, editor.add(None, "Pad", kept, amounts)).shape = ir.Shape(sizes)
    output.shape = None
    count.name, count.type, count.shape = editor.fresh(f"{name}_count"), ir.TensorType(ir.DataType.INT64), ir.Shape([1])
    editor.graph.outputs.append(count)
    return Padding(name, axis, sizes[axis], str(count.name))


def _axis_that_data_decides(editor: Editor, output: ir.Value, sizes: Sequence[int]) -> int:
    shape = editor.known(output).shape or ()
    of_inputs = {dim for value in editor.graph.inputs for dim in editor.known(value).shape or ()}
    axes = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) and dim not in of_inputs]
    if len(axes) != 1:
        raise InputError(
            f"--shape pads an output with one size that depends on data, and {output.name} has {len(axes)}"
        )
    others_fit = all(dim == size for dim, size in zip(shape, sizes) if isinstance(dim, int))
    if len(sizes) != len(shape) or not others_fit or sizes[axes[0]] < 1:
        known = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in shape)
        raise InputError(f"--shape: {list(sizes)} does not fit the output {output.name}, which has the sizes {known}")
    return axes[0]
