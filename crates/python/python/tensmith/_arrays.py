"""Turns what the caller gives into what a model takes. An array is never cast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InvalidError


class HasInterface(Protocol):
    """numpy takes these too, Pillow's pictures among them."""

    @property
    def __array_interface__(self) -> Mapping[str, Any]: ...


Array: TypeAlias = NDArray[Any]
Input: TypeAlias = ArrayLike | HasInterface
Given: TypeAlias = tuple[str, tuple[int, ...], Array | list[str]]
"""The name of the type, the shape, and the elements in one axis."""

TEXT_KINDS = "OSTU"
NUMBERS = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]
# `dtype.name` takes longer than a small model does.
TYPE_NAMES = {np.dtype(name): name for name in NUMBERS}
# The kinds of Python's own values that each kind of element can be made from.
PLAIN_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}


@dataclass(frozen=True)
class TensorInfo:
    """One of a model's inputs, outputs or states."""

    name: str
    dtype: np.dtype[Any]
    """Strings are `object`."""
    shape: tuple[int | str, ...]
    """A string names a dimension that may vary, or is an expression over such names."""

    def __str__(self) -> str:
        element = TYPE_NAMES.get(self.dtype, "string")
        return f"{self.name!r}: {element}[{', '.join(map(str, self.shape))}]"


def describe(name: str, element: str, shape: Sequence[int | str]) -> TensorInfo:
    return TensorInfo(name, np.dtype(object if element == "string" else element), tuple(shape))


def listed(tensors: Sequence[TensorInfo]) -> str:
    return "{" + ", ".join(map(str, tensors)) + "}"


def texts(array: Array) -> list[str]:
    elements = [it.decode() if isinstance(it, bytes) else it for it in array.ravel().tolist()]
    for element in elements:
        if not isinstance(element, str):
            raise ValueError(f"an array of objects must hold strings, not {type(element).__name__}")
    # This raises for a lone surrogate.
    "".join(elements).encode()
    return elements


def hand_over(array: Array) -> Given:
    """It is copied only if it is strided, or in the other byte order."""
    if name := TYPE_NAMES.get(array.dtype):
        return name, array.shape, array.ravel()
    if array.dtype.kind in TEXT_KINDS:
        return "string", array.shape, texts(array)
    if not array.dtype.isnative:
        return hand_over(array.astype(array.dtype.newbyteorder("=")))
    raise ValueError(f"no model takes {array.dtype}")


def in_colour(value: Any) -> Any:  # noqa: ANN401
    """A picture of Pillow's may be grey, CMYK or indices into a palette, which its array would not say."""
    if not hasattr(value, "getbands") or value.mode in ("RGB", "RGBA"):
        return value
    # Pillow's own conversion would clip these.
    if value.mode.startswith("I;16"):
        levels = (np.asarray(value, np.uint32) + 128) // 257
        return np.repeat(levels.astype(np.uint8)[..., None], 3, axis=-1)
    if value.mode in ("I", "F"):
        raise ValueError(f"a picture of mode {value.mode} does not say what white is; convert it to RGB")
    return value.convert("RGB")


def as_array(value: Input, tensor: TensorInfo) -> Array:
    """Python's own numbers, and lists of them, have no type yet. They get the tensor's if they fit."""
    dtype = tensor.dtype
    if not isinstance(value, list | tuple | int | float | str | bytes) or isinstance(value, np.generic):
        return np.asarray(in_colour(value) if len(tensor.shape) == 3 else value)
    if dtype.kind == "O":
        return np.array(value, object)
    found = np.asarray(value)
    if found.size and found.dtype.kind not in PLAIN_KINDS[dtype.kind]:
        return found
    with np.errstate(over="raise"):
        converted = found.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, found):
        raise ValueError(f"its values do not fit in {dtype}")
    return converted


def arrange(role: str, tensors: Sequence[TensorInfo], values: Mapping[str, Input]) -> list[Given]:
    """In the model's order. The model's own code checks the types and shapes."""
    given = []
    for tensor in tensors:
        if tensor.name not in values:
            raise InvalidError(f"{role} {tensor.name!r} is missing; the model takes {listed(tensors)}")
        value = values[tensor.name]
        try:
            given.append(hand_over(value if type(value) is np.ndarray else as_array(value, tensor)))
        except (ValueError, FloatingPointError) as error:
            raise InvalidError(f"{role} {tensor.name!r}: {error}") from None
    if len(values) > len(tensors):
        stray = next(name for name in values if all(name != tensor.name for tensor in tensors))
        raise InvalidError(f"the model has no {role} {stray!r}; it takes {listed(tensors)}")
    return given
