"""TensorRT and TensorRT-RTX: their parser and their builder. No engine is run."""

import errno
from typing import Any


def rtx(path: str) -> "Network":
    import tensorrt_rtx_bindings

    return Network(tensorrt_rtx_bindings, path, tensorrt_rtx_bindings.ComputeCapability.SM89)


def full(path: str) -> "Network":
    import tensorrt

    return Network(tensorrt, path, None)


class Network:
    """Naming the `capability` of a GPU spares TensorRT-RTX having one."""

    def __init__(self, trt: Any, path: str, capability: Any) -> None:
        errors: list[str] = []

        class Log(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                    errors.append(message)

        self._errors, self._log, self._capability = errors, Log(), capability
        self._built: list[Any] = []
        if hasattr(trt, "init_libnvinfer_plugins") and capability is None:
            trt.init_libnvinfer_plugins(self._log, "")
        try:
            self._builder = trt.Builder(self._log)
        except (TypeError, RuntimeError) as error:  # the binding's way to say that CUDA did not start
            raise OSError(errno.ENODEV, "; ".join(errors) or str(error)) from None
        is_old = capability is None and int(trt.__version__.split(".")[0]) < 10  # its default is an implicit batch
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if is_old else 0
        self._network = self._builder.create_network(flags)
        self._parser = parser = trt.OnnxParser(self._network, self._log)  # it owns the weights
        if not parser.parse_from_file(path):
            raise RuntimeError("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))

    def build(self, feed: dict[str, Any], outputs: list[str]) -> Any:
        """Builds an engine for just the sizes in `feed`, unless one was built for them."""
        config, profile, sizes = self._builder.create_builder_config(), self._builder.create_optimization_profile(), []
        if self._capability is not None:
            config.num_compute_capabilities = 1
            config.set_compute_capability(self._capability, 0)
        for tensor in map(self._network.get_input, range(self._network.num_inputs)):
            if tensor.is_shape_tensor:
                sizes.append(feed[tensor.name].astype("int64").ravel().tolist())
                profile.set_shape_input(tensor.name, sizes[-1], sizes[-1], sizes[-1])
            elif -1 in tuple(tensor.shape):
                sizes.append(feed[tensor.name].shape)
                profile.set_shape(tensor.name, sizes[-1], sizes[-1], sizes[-1])
        config.add_optimization_profile(profile)
        if sizes not in self._built and self._builder.build_serialized_network(self._network, config) is None:
            raise RuntimeError("; ".join(self._errors) or "no engine was built")
        self._built.append(sizes)
        return []
