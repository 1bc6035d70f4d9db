"""Turns keyword arguments into the words of `tensmith compile`, which alone knows what they mean."""

import os
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from numbers import Real

from . import _native


def words(options: Mapping[str, object]) -> Iterator[str]:
    known = {name.replace("-", "_"): (name, values) for name, values in _native.compile_options().items()}
    for keyword, value in options.items():
        if keyword == "out":
            raise TypeError("there is no option 'out'; call save(folder) on the package")
        if keyword not in known:
            close = "".join(f"did you mean {it!r}? " for it in get_close_matches(keyword, known, 1))
            raise TypeError(f"there is no option {keyword!r}; {close}The options are {', '.join(known)}")
        name, values = known[keyword]
        if value is None:
            continue
        if values == "none":
            if not isinstance(value, bool):
                raise TypeError(f"{keyword} is True or False, not {value!r}")
            yield from [f"--{name}"] if value else []
        elif isinstance(value, Mapping):
            separator = "x" if name == "shape" else ","
            yield from (f"--{name}={key}={text(keyword, it, separator)}" for key, it in value.items())
        elif values == "many" and isinstance(value, Iterable) and not isinstance(value, str):
            yield from (f"--{name}={text(keyword, it)}" for it in value)
        else:
            yield f"--{name}={text(keyword, value)}"


def text(keyword: str, value: object, separator: str = ",") -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return separator.join(text(keyword, it) for it in value)
    raise TypeError(f"{keyword} takes text, numbers or paths, not {value!r}")
