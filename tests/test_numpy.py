"""`run` and `bench` on files that numpy writes and reads, for each target. Needs numpy, onnx and Node."""

import json
import os
import subprocess
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import models
import numpy as np
import pytest
from numpy.typing import NDArray

BINARY = os.environ.get("TENSMITH", Path(__file__).parent.parent / "target/debug/tensmith")
Arrays = Mapping[str, NDArray[Any]]


def tensmith(*arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def save(file: Path, arrays: Arrays, version: int = 1) -> Path:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, (version, 0))
    return file


@pytest.fixture(params=["wasm", "native", "reference"])
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def compiled(name: str, target: str, folder: Path) -> Path:
    tensmith("compile", models.write(name, folder / "model.onnx"), "-o", folder / name, "--target", target)
    return folder / name


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 0, 4)])
def test_every_type_in_every_layout(target: str, tmp_path: Path, shape: tuple[int, ...]) -> None:
    numbers = np.arange(np.prod(shape)).reshape(shape) * 37 % 101
    arrays: dict[str, Any] = {name: numbers.astype(name) for name in models.TYPES}
    (given := tmp_path / "in").mkdir()
    np.savez(given / "plain.npz", **arrays)
    np.savez_compressed(given / "compressed.npz", **arrays)
    save(given / "fortran.npz", {name: np.asfortranarray(it) for name, it in arrays.items()}, 2)
    save(given / "big.npz", {name: it.astype(it.dtype.newbyteorder(">")) for name, it in arrays.items()}, 3)

    tensmith("run", compiled("every-type", target, tmp_path), "--input", given, "-o", tmp_path / "out")
    for file in given.iterdir():
        with np.load(tmp_path / "out" / file.name) as results:
            for name, array in arrays.items():
                np.testing.assert_array_equal(results[f"{name} out"], array, strict=True)


@pytest.mark.parametrize("model", ["awkward-inputs", "awkward-outputs"])
def test_scalars_under_awkward_names(target: str, tmp_path: Path, model: str) -> None:
    graph = models.MODELS[model]()
    given = save(tmp_path / "in.npz", {x.name: np.array(n, np.float32) for n, x in enumerate(graph.input)})
    tensmith("run", compiled(model, target, tmp_path), "--input", given, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as results:
        assert dict(results) == {y.name: -n for n, y in enumerate(graph.output)}
        assert all(results[name].shape == () for name in results)


def test_a_model_file_and_lone_arrays(tmp_path: Path) -> None:
    np.save(tmp_path / "ids.npy", np.array([3, -1], np.int64))
    model = models.write("lookup", tmp_path / "model.onnx")
    tensmith("run", model, "--input", tmp_path / "ids.npy", "-o", tmp_path / "rows.npy")
    assert np.load(tmp_path / "rows.npy").tolist() == [[6, 7], [1998, 1999]]


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        (np.array([1000]), "embedding"),
        (np.array([1], np.int32), '"ids"'),
        (np.array([[1]]), '"ids"'),
        (np.array([{}]), "Python objects"),
        (np.zeros(1, [("a", "i8")]), "structured"),
    ],
)
def test_bad_input_loses_nothing(target: str, tmp_path: Path, ids: NDArray[Any], words: str) -> None:
    (result := tmp_path / "out.npz").write_text("earlier")
    given = save(tmp_path / "in.npz", {"ids": ids})
    done = tensmith("run", compiled("lookup", target, tmp_path), "--input", given, "-o", result, status=1)
    assert words in done.stderr
    assert result.read_text() == "earlier"


def test_a_node_that_prints_is_an_error(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (noise := tmp_path / "noise.cjs").write_text("require('fs').writeSync(1, 'a line of noise')")
    monkeypatch.setenv("NODE_OPTIONS", f"--require {noise}")
    given = save(tmp_path / "in.npz", {"ids": np.array([1])})
    done = tensmith("bench", compiled("lookup", "wasm", tmp_path), "--input", given, status=1)
    assert "other than an answer" in done.stderr


def test_a_profile_counts_with_the_inputs_shapes(tmp_path: Path) -> None:
    given = save(tmp_path / "in.npz", {"x": np.ones((2, 64, 32, 32), np.float32)})
    command = ("bench", compiled("slow", "wasm", tmp_path), "--input", given, "--seconds", 0, "--profile")
    report = json.loads(tensmith(*command, "--json").stdout)
    assert 0 < report["min_ms"] <= report["median_ms"]
    assert sum(step["multiply_adds"] for step in report["steps"]) == 8 * 2 * 64 * 64 * 9 * 32 * 32
    assert {f"layer {at}" for at in range(8)} <= {name for step in report["steps"] for name in step["nodes"]}
    assert "GMAC/s" in tensmith(*command).stdout


def test_a_wasm_package_of_every_release_runs(tmp_path: Path) -> None:
    crate = Path(__file__).parent.parent / "crates/tensmith"
    given = save(tmp_path / "in.npz", {"image": np.load(crate / "demo/held-out.npz")["image"]})
    archives = sorted((crate / "tests/released").iterdir())
    assert archives
    for archive in archives:
        with zipfile.ZipFile(archive) as files:
            files.extractall(tmp_path / archive.stem)
        tensmith("run", tmp_path / archive.stem / "wasm", "--input", given, "-o", tmp_path / "out.npy")
        assert np.load(tmp_path / "out.npy").argmax(axis=1).tolist() == [6, 5, 5, 7, 9, 9, 8, 4]
