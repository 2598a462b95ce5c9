"""tract, from version 0.21 on."""

from typing import Any


class Plan:
    def __init__(self, path: str) -> None:
        import tract

        loader = tract.onnx()
        is_recent = hasattr(loader, "load")
        parsed = loader.load(path) if is_recent else loader.model_for_path(path)
        self._inputs = [parsed.input_name(position) for position in range(parsed.input_count())]
        self._plan = (parsed.into_model() if is_recent else parsed.into_optimized()).into_runnable()

    def run(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        return [result.to_numpy() for result in self._plan.run([feed[name] for name in self._inputs])]
