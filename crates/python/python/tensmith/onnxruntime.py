"""Stands in for `onnxruntime` in scripts that run a model: `import tensmith.onnxruntime as ort`."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from . import _metadata, _native
from ._arrays import TYPE_NAMES, Array, Input, TensorInfo, listed
from ._compile import AnyPath, check_host, compile, load
from ._errors import Error, InvalidError, UnsupportedError
from ._metadata import ModelMetadata

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
]

__version__ = _native.VERSION

_PROVIDER = "CPUExecutionProvider"
_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


get_all_providers = get_available_providers


def disable_telemetry_events() -> None:
    """Has no effect, since there are none."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Has no effect, since a compiled model needs no library."""


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since a compiled model logs nothing."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Threads and dimensions take effect. Those that tune onnxruntime itself have none."""

    intra_op_num_threads: int = 0
    """0 is one for each processor that this process may use."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    """Refused."""
    optimized_model_filepath: str = ""
    """Refused."""
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, value: int, /) -> None:
        self._dimensions[name] = value

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """Once it is set, by any thread, the runs that have these options end with an error."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def _check(self) -> None:
        if self.terminate:
            raise Error("the run has ended, since `terminate` is set in its options")


@dataclass
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[Any]
    """For each axis its length, its name, or None."""


def _node_arg(tensor: TensorInfo) -> NodeArg:
    element = TYPE_NAMES.get(tensor.dtype, "string")
    element = {"float32": "float", "float64": "double"}.get(element, element)
    # The compiler calls a dimension without a name INPUT[AXIS].
    shape = [None if re.search(r"\[\d+\]", str(length)) else length for length in tensor.shape]
    return NodeArg(tensor.name, f"tensor({element})", shape)


def _warn_of_others(providers: _Providers | None) -> None:
    """As onnxruntime does of a provider that it was built without."""
    for provider in providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != _PROVIDER:
            warnings.warn(f"the provider {name!r} is not available; the model runs on the CPU", stacklevel=3)


class InferenceSession:
    """Compiles a model for this processor. Further keywords are the options of `tensmith.compile`.

    It also takes the folder of a native package, which saves the time of compiling.
    """

    def __init__(
        self,
        path_or_bytes: AnyPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
        **options: Any,  # noqa: ANN401
    ) -> None:
        check_host()
        self._options = settings = sess_options or SessionOptions()
        if settings.enable_profiling:
            raise UnsupportedError(
                "enable_profiling is not supported; `tensmith bench --profile` times each step"
            )
        if settings.optimized_model_filepath:
            raise UnsupportedError(
                "optimized_model_filepath is not supported; use tensmith.compile(...).save"
            )
        _warn_of_others(providers)
        # These may also be onnxruntime's own options.
        if dimensions := getattr(settings, "_dimensions", None):
            options["dim"] = dimensions | dict(options.get("dim") or {})
        threads = settings.intra_op_num_threads or _native.processors()
        source = Path(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else path_or_bytes

        self._metadata: ModelMetadata | None = None
        if isinstance(source, Path) and _native.is_package(source):
            self._model = load(source, threads=threads, **options)
        else:
            package = compile(source, **options)
            self._model = package.load(threads=threads)
            if package.manifest["source"]["format"].startswith("ONNX"):
                self._metadata = _metadata.read(source)
        self._positions = {output.name: at for at, output in enumerate(self._model.outputs)}
        self._scalars = [tensor.name for tensor in self._model.inputs if not tensor.shape]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Input],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """Gives the named outputs, or all of them. Any threads may call it at once."""
        for name in output_names or ():
            if name not in self._positions:
                raise InvalidError(
                    f"the model has no output {name!r}; it gives {listed(self._model.outputs)}"
                )
        # onnxruntime takes a vector of one element for a scalar.
        for name in self._scalars:
            if isinstance(value := input_feed.get(name), np.ndarray) and value.shape == (1,):
                input_feed = {**input_feed, name: value.reshape(())}
        if run_options is not None:
            run_options._check()
        outputs = self._model._run(input_feed, None if run_options is None else run_options._check)
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(tensor) for tensor in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(tensor) for tensor in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, since initializers are compiled in. The option `const` replaces one."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        if self._metadata is None:
            raise UnsupportedError("only a session made from an ONNX file has metadata")
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        _warn_of_others(providers)
