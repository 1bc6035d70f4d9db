"""Compiling and loading."""

import json
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from ._errors import Error, UnsupportedError
from ._model import HostOps, Model
from ._options import words
from ._samples import write_arrays, write_samples

AnyPath: TypeAlias = str | os.PathLike[str]


class Package:
    """A compiled model in memory. `tensmith.compile` makes one."""

    manifest: dict[str, Any]
    """The content of its `model.json`: the target, inputs, outputs and memory."""
    quantization_summary: str | None
    """A few lines for people on what quantizing did."""

    def __init__(self, compiled: _native.Package) -> None:
        self._compiled = compiled
        self.manifest = json.loads(compiled.manifest())
        self.quantization_summary = compiled.quantization_summary()

    def save(self, folder: AnyPath) -> None:
        """Writes it as `tensmith compile` does. An earlier package there is replaced, and no other file."""
        self._compiled.save(Path(folder))

    def load(self, *, threads: int = 1, cpu: str | None = None, host_ops: HostOps | None = None) -> Model:
        """Loads native code into this process, as `tensmith.load` does. The model outlives the package."""
        return Model(self._compiled.load(cpu), threads, host_ops)

    def __repr__(self) -> str:
        return f"<tensmith.Package for {self.manifest['target']}>"


def compile(
    model: AnyPath | bytes,
    /,
    *,
    target: str = "native",
    progress: Callable[[str, int, int], object] | None = None,
    **options: object,
) -> Package:
    """Compiles a model's file, a SavedModel's folder, or the bytes of a file.

    The options are those of `tensmith compile --help`, with `_` for `-`. A flag is a bool, an option that may
    be repeated takes a list, and `NAME=VALUE` may be a dict:

        compile("model.onnx", target="wasm", dim={"batch": 1}, quantize="int8", calibrate=samples)

    `calibrate` is a path, or any iterable of samples: each a dict of arrays, or one array if there is one
    input. `const` is a path or a dict of arrays. While quantizing, `progress` is told a stage, how many of
    its items are done, and how many there are.
    """
    # An option that is misspelt must not cost the samples.
    list(words(dict.fromkeys(options)))
    with tempfile.TemporaryDirectory(prefix="tensmith-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        if isinstance(model, bytes | bytearray | memoryview):
            content, model = model, folder / "model"
            model.write_bytes(content)
        if isinstance(constants := options.get("const"), Mapping):
            options["const"] = write_arrays(folder / "const", constants)
        if not isinstance(samples := options.get("calibrate"), str | os.PathLike | None):
            are_texts = options.get("tokenizer") is not None
            options["calibrate"] = write_samples(folder / "calibrate", samples, are_texts=are_texts)

        def notice(text: str) -> None:
            warnings.warn(without_files(text, folder), stacklevel=3)

        try:
            line = [*words({"target": target, **options}), "--", os.fspath(model)]
            return Package(_native.compile(line, progress, notice))
        except Error as error:
            error.args = (without_files(str(error), folder),)
            raise


def without_files(message: str, folder: Path) -> str:
    """Names the caller's arguments in place of the temporary files that hold them."""
    file = re.escape(f"{folder}{os.sep}") + r"([a-z]+)(?:[/\\](\d+))?(?:\.\w+)?"
    return re.sub(file, lambda it: f"{it[1]}[{int(it[2])}]" if it[2] else it[1], message)


def check_host() -> None:
    """Before the time of compiling is spent."""
    if not _native.can_run():
        raise UnsupportedError("running a model needs Linux on aarch64, or x86-64 with AVX2")


def load(
    model: AnyPath | bytes,
    /,
    *,
    threads: int = 1,
    cpu: str | None = None,
    host_ops: HostOps | None = None,
    **options: Any,  # noqa: ANN401
) -> Model:
    """Loads a native package from its folder. Anything else is compiled first, with the options of `compile`.

    A package is machine code, so load only those that you trust. `threads` share each run, and do not change
    its results. `cpu` forces a variant of the code. `host_ops` has a function for each op of `host_op`.
    """
    check_host()
    if not isinstance(model, str | os.PathLike) or not _native.is_package(Path(model)):
        return compile(model, **options).load(threads=threads, cpu=cpu, host_ops=host_ops)
    if given := [name for name, value in options.items() if value is not None]:
        raise TypeError(f"{os.fspath(model)} is compiled already, so it takes no {', '.join(given)}")
    return Model(_native.open(Path(model), cpu), threads, host_ops)
