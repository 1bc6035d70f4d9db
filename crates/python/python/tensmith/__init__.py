"""Compiles neural networks ahead of time, and runs them on numpy arrays.

    model = tensmith.load("model.onnx", threads=2)
    outputs = model.run({"image": pixels})

    package = tensmith.compile("model.onnx", target="wasm", quantize="int8", calibrate=samples)
    package.save("out")

`tensmith.onnxruntime` stands in for the module `onnxruntime`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import Error, InternalError, InvalidError, LimitError, UnsupportedError
from ._native import VERSION

__version__ = VERSION
__all__ = [
    "Error",
    "HostCall",
    "InferenceSession",
    "InternalError",
    "InvalidError",
    "LimitError",
    "Model",
    "Package",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "load",
]

if TYPE_CHECKING:
    from ._arrays import TensorInfo
    from ._compile import Package, compile, load
    from ._model import HostCall, Model
    from .onnxruntime import InferenceSession
else:
    # These import numpy. The command line does without its delay, and its threads, which would take signals.
    def __getattr__(name: str) -> object:
        if name in __all__:
            for module in "._arrays", "._model", "._compile", ".onnxruntime":
                if found := getattr(import_module(module, __name__), name, None):
                    return globals().setdefault(name, found)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
