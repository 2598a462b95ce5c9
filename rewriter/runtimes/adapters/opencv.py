"""OpenCV's `cv2.dnn`."""

from typing import Any


class Net:
    def __init__(self, path: str) -> None:
        self._path = path
        self._read()

    def _read(self) -> None:
        import cv2

        self._net = cv2.dnn.readNetFromONNX(self._path)
        self._shapes: Any = None

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        shapes = [array.shape for array in feed.values()]
        if self._shapes not in (None, shapes):  # a net keeps what it worked out for the first sizes
            self._read()
        self._shapes = shapes
        for name, array in feed.items():
            self._net.setInput(array, name)
        return self._net.forward(outputs)
