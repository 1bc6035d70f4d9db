"""Options and samples. The command line is the oracle: the same request must give the same bytes."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import models
import numpy as np
import pytest
import tensmith
from wheel_support import COMMAND, DIGITS, IMAGES, LABELS, as_bytes, files_in, output_of


def command_line_gives(folder: Path, line: str) -> dict[str, bytes]:
    output_of(COMMAND, "compile", DIGITS, "-o", "expected", *line.split(), cwd=folder)
    return files_in(folder / "expected")


def python_gives(folder: Path, **options: Any) -> dict[str, bytes]:
    tensmith.compile(DIGITS, **options).save(folder / "found")
    return files_in(folder / "found")


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({"embed_weights": False, "dim": None}, "--target native"),
        ({"target": "wasm", "dim": {"batch": np.int64(3)}}, "--dim batch=3"),
        ({"target": "wasm", "dim": ["batch=3"]}, "--dim batch=3"),
        ({"target": "wasm", "shape": {"image": (2, 1, 8, 8)}}, "--shape image=2x1x8x8"),
        (
            {"target": "x86-64", "name": "net", "embed_weights": True},
            "--target x86-64 --name net --embed-weights",
        ),
        (
            {"target": "wasm", "quantize": "int8-static", "input_range": {"image": (-1, 1.5)}},
            "--quantize int8-static --input-range image=-1,1.5",
        ),
    ],
)
def test_options_are_the_command_lines(tmp_path: Path, options: dict[str, Any], line: str) -> None:
    assert python_gives(tmp_path, **options) == command_line_gives(tmp_path, line)


def test_every_option_in_the_help_is_a_keyword() -> None:
    names = set(re.findall(r"^ {6}--([a-z-]+)", output_of(COMMAND, "compile", "--help"), re.MULTILINE))
    assert {"target", "dump-ir", "min-sqnr"} < names
    unset: dict[str, Any] = {name.replace("-", "_"): None for name in names}
    assert tensmith.compile(DIGITS, **unset).manifest["target"] == "wasm"


class Reader:
    """Has the form of onnxruntime's CalibrationDataReader."""

    def __init__(self) -> None:
        self.rest = iter(IMAGES)

    def get_next(self) -> dict[str, Any] | None:
        return next(({"image": image[None]} for image in self.rest), None)


def representative_dataset() -> Iterator[list[Any]]:
    yield from ([image[None]] for image in IMAGES)


@pytest.mark.parametrize(
    "samples",
    [
        lambda folder: folder / "samples",
        lambda folder: str(folder / "samples"),
        lambda folder: sorted((folder / "samples").iterdir()),
        lambda _: ({"image": image[None]} for image in IMAGES),
        lambda _: [np.asfortranarray(image[None]) for image in IMAGES],
        lambda _: IMAGES,
        lambda _: {"image": IMAGES},
        lambda _: Reader(),
        lambda _: representative_dataset,
    ],
)
def test_samples_come_from_any_iterable(tmp_path: Path, samples: Callable[[Path], object]) -> None:
    (tmp_path / "samples").mkdir()
    for number, image in enumerate(IMAGES):
        np.save(tmp_path / f"samples/{number}.npy", image[None])
    found = python_gives(tmp_path, target="wasm", quantize="int8-static", calibrate=samples(tmp_path))
    assert found == command_line_gives(tmp_path, "--quantize int8-static --calibrate samples")


def test_samples_keep_their_order() -> None:
    seen = [np.full((1, 1, 8, 8), number, np.float32) for number in range(12)]
    seen[10][0, 0, 0, 0] = seen[11][0, 0, 0, 0] = np.nan
    with pytest.raises(tensmith.InvalidError, match=r"calibrate\[10\]"):
        tensmith.compile(DIGITS, quantize="int8-static", calibrate=iter(seen))


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"quantise": "int8"}, TypeError, "did you mean 'quantize'"),
        ({"exact": "no"}, TypeError, "True or False"),
        ({"quantize": True}, TypeError, "quantize takes"),
        ({"target": "z80"}, tensmith.InvalidError, "possible values: wasm, "),
        ({"dim": {"batch": -1}}, ValueError, "not the length of an axis"),
        ({"dim": {"rows": 1}}, ValueError, 'no dimension "rows"'),
        ({"min_sqnr": 30}, ValueError, "--calibrate"),
        ({"dim": {"batch": 2**62}}, tensmith.LimitError, "the limit is"),
        ({"quantize": "int8", "calibrate": iter([])}, ValueError, "no samples"),
        ({"quantize": "int8", "calibrate": [(IMAGES, LABELS)]}, ValueError, r"calibrate\[0\]: a list of 2"),
        ({"quantize": "int8", "calibrate": [IMAGES, None]}, ValueError, r"calibrate\[1\]: .*NoneType"),
        ({"quantize": "int8", "calibrate": ["some words"]}, ValueError, "not a file"),
        (
            {"quantize": "int8", "calibrate": [IMAGES, {"file": IMAGES}]},
            ValueError,
            r'calibrate\[1\].*"file"',
        ),
        ({"quantize": "int8", "calibrate": [IMAGES.astype(float)]}, ValueError, r"calibrate\[0\].*float64"),
    ],
)
def test_a_wrong_option_is_named(options: dict[str, Any], kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=words):
        tensmith.compile(DIGITS, **options)


def test_a_wrong_model_is_named(tmp_path: Path) -> None:
    with pytest.raises(tensmith.InvalidError, match="cannot read --missing"):
        tensmith.compile("--missing")
    with pytest.raises(tensmith.InvalidError, match="^model: "):
        tensmith.compile(DIGITS.read_bytes()[:1000])
    with pytest.raises(tensmith.UnsupportedError, match="Scale"):
        tensmith.compile(as_bytes(models.program()))
    with pytest.raises(tensmith.InvalidError, match="is not a package"):
        tensmith.load(tmp_path)


def test_constants_may_be_arrays() -> None:
    model = tensmith.load(as_bytes(models.lookup(0)), const={"ids": np.array([3])})
    assert model.inputs == () and model.run({})["rows"].tolist() == [[6, 7]]


def test_quantizing_reports_and_can_be_ended(tmp_path: Path) -> None:
    np.save(tmp_path / "0.npy", IMAGES)
    (tmp_path / "notes.md").touch()
    heard = []
    with pytest.warns(UserWarning, match="notes.md"):
        package = tensmith.compile(
            DIGITS, quantize="int8-static", calibrate=tmp_path, progress=lambda *it: heard.append(it)
        )
    assert heard and all(stage and done <= total for stage, done, total in heard)
    assert package.quantization_summary and tensmith.compile(DIGITS).quantization_summary is None
    with pytest.raises(ZeroDivisionError):
        tensmith.compile(DIGITS, quantize="int8-static", calibrate=IMAGES, progress=lambda *_: 1 / 0)


def test_a_saved_package_loads(tmp_path: Path) -> None:
    tensmith.compile(DIGITS, target="x86-64").save(tmp_path)
    model = tensmith.load(tmp_path, cpu="avx2", threads=2)
    assert model.cpu == "avx2" and (model.run(IMAGES)["probabilities"].argmax(1) == LABELS).all()
    with pytest.raises(TypeError, match="compiled already"):
        tensmith.load(tmp_path, quantize="int8")
    with pytest.raises(tensmith.InvalidError, match="avx2"):
        tensmith.load(tmp_path, cpu="z80")
    for threads in -1, 0, 5000:
        with pytest.raises(tensmith.InvalidError, match="thread"):
            tensmith.load(tmp_path, threads=threads)
    with pytest.raises(tensmith.InvalidError, match="no native code"):
        tensmith.compile(DIGITS, target="wasm").load()
