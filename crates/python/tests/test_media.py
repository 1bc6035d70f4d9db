"""Pictures and texts as samples. The command line is the oracle again."""

import json
from pathlib import Path
from typing import Any

import models
import numpy as np
import pytest
import tensmith
from onnx.helper import make_graph, make_node
from onnx.numpy_helper import from_array
from PIL import Image
from wheel_support import COMMAND, as_bytes, files_in, output_of

RANDOM = np.random.default_rng(0)


def assert_same_packages(folder: Path, line: str, **options: Any) -> None:
    output_of(COMMAND, "compile", "model.onnx", "-o", "expected", *line.split(), cwd=folder)
    tensmith.compile(folder / "model.onnx", target="wasm", **options).save(folder / "found")
    assert files_in(folder / "found") == files_in(folder / "expected")


def convolution() -> bytes:
    nodes = [make_node("Conv", ["x", "weights"], ["inner"]), make_node("Relu", ["inner"], ["y"])]
    weights = from_array(RANDOM.normal(size=(16, 3, 3, 3)).astype(np.float32), "weights")
    x, y = models.value("x", "float32", 1, 3, 8, 8), models.value("y", "float32", 1, 16, 6, 6)
    return as_bytes(make_graph(nodes, "model", [x], [y], [weights]))


def pictures() -> list[Image.Image]:
    noise = (Image.fromarray(RANDOM.integers(256, size=(9 + at, 12, 3), dtype=np.uint8)) for at in range(4))
    return [picture.convert(mode) for picture, mode in zip(noise, ["RGB", "RGBA", "L", "P"], strict=True)]


@pytest.mark.parametrize("as_files", [False, True])
def test_pictures_are_samples(tmp_path: Path, as_files: bool) -> None:
    (tmp_path / "model.onnx").write_bytes(convolution())
    (tmp_path / "photos").mkdir()
    samples = pictures()
    for number, picture in enumerate(samples):
        picture.save(tmp_path / f"photos/{number}.png")
    assert_same_packages(
        tmp_path,
        "--image x --resize crop=10 --mean 0.4,0.5,0.6 --std 0.25 --output inner --wasm-threads"
        " --quantize int8-static --calibrate photos",
        image="x",
        resize="crop=10",
        mean=np.array([0.4, 0.5, 0.6]),
        std=0.25,
        output=["inner"],
        wasm_threads=True,
        quantize="int8-static",
        calibrate=sorted((tmp_path / "photos").iterdir()) if as_files else iter(samples),
    )


def test_a_picture_of_any_mode_is_an_input() -> None:
    model = tensmith.load(convolution(), image="x")
    for picture in [*pictures(), pictures()[0].convert("CMYK")]:
        pixels = np.asarray(picture.convert("RGB"))
        assert np.array_equal(model.run(picture)["y"], model.run(pixels)["y"])
    grey = np.asarray(pictures()[2])
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    assert np.array_equal(model.run(deep)["y"], model.run(Image.fromarray(grey))["y"])
    with pytest.raises(tensmith.InvalidError, match="mode F does not say"):
        model.run(deep.convert("F"))


def test_texts_are_samples(tmp_path: Path) -> None:
    table, weights = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(4, 32), (32, 32)])
    nodes = [make_node("Gather", ["table", "ids"], ["rows"]), make_node("MatMul", ["rows", "weights"], ["y"])]
    ids, y = models.value("ids", "int64", 1, "n"), models.value("y", "float32", 1, "n", 32)
    constants = [from_array(table, "table"), from_array(weights, "weights")]
    (tmp_path / "model.onnx").write_bytes(as_bytes(make_graph(nodes, "model", [ids], [y], constants)))
    words = {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2, "é": 3}, "unk_token": "?"}
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}))
    (tmp_path / "lines.txt").write_bytes("a b a b\né\na\tb\n".encode())
    options: dict[str, Any] = {"quantize": "int8-static", "tokenizer": tokenizer}
    line = "--quantize int8-static --tokenizer tokenizer.json --calibrate lines.txt"
    assert_same_packages(tmp_path, line, calibrate=iter(["a\tb\ta\nb", "é", ("a", "b")]), **options)
    with pytest.raises(tensmith.InvalidError, match=r"calibrate\[1\]: with a tokenizer"):
        tensmith.compile(tmp_path / "model.onnx", calibrate=["a", 7], **options)
