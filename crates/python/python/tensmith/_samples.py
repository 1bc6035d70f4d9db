"""Writes arrays and calibration samples as the files that the compiler reads.

Calibration reads its samples several times, and an iterable may give them only once.
"""

import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import TEXT_KINDS, Array, in_colour, texts
from ._errors import InvalidError


def storable(value: object) -> Array:
    array = np.asarray(in_colour(value))
    return np.array(texts(array), str).reshape(array.shape) if array.dtype.kind in TEXT_KINDS else array


def write_arrays(stem: Path, arrays: object) -> Path:
    if not isinstance(arrays, Mapping):
        np.save(file := stem.with_suffix(".npy"), storable(arrays), allow_pickle=False)
        return file
    # `numpy.savez` would take some names for its own parameters.
    with zipfile.ZipFile(file := stem.with_suffix(".npz"), "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(value), allow_pickle=False)
    return file


def each(samples: Any) -> Iterator[object]:  # noqa: ANN401
    """Also takes onnxruntime's `CalibrationDataReader`, and a function as TensorFlow's converter does."""
    if hasattr(samples, "get_next"):
        while (sample := samples.get_next()) is not None:
            yield sample
    else:
        yield from samples() if callable(samples) and not isinstance(samples, Iterable) else samples


def write_samples(place: Path, samples: object, *, are_texts: bool) -> Path:
    """Gives the path for `--calibrate`. In a folder, a sample's file has its number for a name."""
    if not are_texts and (isinstance(samples, Mapping) or hasattr(samples, "__array__")):
        return write_arrays(place, samples)
    numbered = enumerate(each(samples))
    if (first := next(numbered, None)) is None:
        raise InvalidError("calibrate holds no samples")
    numbered_again = chain([first], numbered)
    if are_texts:
        return write_lines(place.with_suffix(".txt"), numbered_again)
    place.mkdir()
    for number, sample in numbered_again:
        try:
            write_sample(place / f"{number:09}", sample)
        except ValueError as error:
            raise InvalidError(f"calibrate[{number}]: {error}") from None
    return place


def write_sample(stem: Path, sample: object) -> None:
    if isinstance(sample, str | os.PathLike):
        suffix = Path(sample).suffix
        if not Path(sample).is_file():
            raise ValueError(f"{os.fspath(sample)!r} is not a file; text needs the option tokenizer")
        shutil.copyfile(sample, stem.with_suffix(suffix))
    elif isinstance(sample, list | tuple):
        if len(sample) != 1:
            raise ValueError(
                f"a list of {len(sample)} items does not say which input each is for; give a dict"
            )
        write_arrays(stem, sample[0])
    else:
        write_arrays(stem, sample)


def write_lines(file: Path, samples: Iterable[tuple[int, object]]) -> Path:
    """A tab separates the texts of a pair."""
    with file.open("w", encoding="utf-8") as lines:
        for number, sample in samples:
            parts: Any = sample if isinstance(sample, list | tuple) and len(sample) == 2 else [sample]
            if not all(isinstance(part, str) for part in parts):
                raise InvalidError(f"calibrate[{number}]: with a tokenizer, a sample is a string or a pair")
            lines.write("\t".join(re.sub(r"[\t\r\n]", " ", part) for part in parts) + "\n")
    return file
