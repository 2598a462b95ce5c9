"""What a clean-up or a form may know beyond its own node: who else reads a value, and what its weights hold."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ..errors import Unsupported
from ..graph.draft import mapped
from ..graph.nodes import Array, DType, Shape, Value

_IN_MEMORY = 2**16  # elements; a larger new weight is computed whenever it is read
_NEGLIGIBLE, _MOST_HELD = 2**10, 2**28  # bytes of one new constant, and of all the others
_MOST_STEPS = 4  # between such a weight and the one in the file


class _Constants(Protocol):
    """What is needed of the emitter, which is built on this."""

    def constant(self, array: Array) -> Value: ...
    def repacked(self, source: Value, shape: Shape, dtype: DType, function: Callable[..., Array]) -> Value: ...


class Surroundings:
    def __init__(self, emitter: _Constants) -> None:
        self._emitter = emitter
        self.readers: Counter[Value] = Counter()  # an estimate, so it decides what pays and never what is right
        self._steps: Counter[Value] = Counter()
        self._findings: dict[tuple[Value, object], Any] = {}
        self._held = 0

    def constant(self, content: Array | list[int]) -> Value:
        """Raises Unsupported once too much is held, as along a long chain of arithmetic on one weight."""
        array = np.array(content, np.int64) if isinstance(content, list) else np.asarray(content)
        if array.nbytes > _NEGLIGIBLE:
            self._held += array.nbytes
            if self._held > _MOST_HELD:
                raise Unsupported("the new constants take too much memory")
        return self._emitter.constant(array)

    def derived(self, weight: Value, shape: Sequence[Any], function: Callable[[Array], Array]) -> Value:
        """A weight made from another of the same type. Raises Unsupported if the file would hold both."""
        if (array := weight.constant(_IN_MEMORY)) is not None:
            return self.constant(np.asarray(function(array), weight.dtype).reshape(shape))
        if self.readers[weight] > 1 or self._steps[weight] >= _MOST_STEPS or not weight.is_stored:
            raise Unsupported("the weight is needed as it is")
        new = self._emitter.repacked(weight, tuple(shape), np.dtype(weight.dtype), function)
        self._steps[new] = self._steps[weight] + 1
        return new

    def inspected(self, weight: Value, function: Callable[[Array], Any]) -> Any:
        """Each round asks again, and the weight is read only once."""
        if not weight.is_constant:
            raise Unsupported("it needs a weight that is stored in the file")
        if (weight, function) not in self._findings:
            array = np.asarray(weight.array) if weight.weight is None else mapped(weight.weight)
            self._findings[weight, function] = function(array)
        return self._findings[weight, function]
