"""Packages in C. It needs gcc, clang with its sanitizers and tcc, so pytest runs it only by name."""

import json
import os
import subprocess
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from test_native import call
from test_numpy import tensmith

TESTS = Path(__file__).parent
DIGITS = TESTS.parent / "crates/tensmith/demo/digits.onnx"
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
STRICTER = [*STRICT, "-Wconversion", "-Wshadow", "-Wcast-qual", "-Wmissing-prototypes"]
SANITIZED = ["clang", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def compile_model(folder: Path, model: str, *options: str) -> None:
    file = models.write(model, folder / f"{model}.onnx")
    tensmith("compile", file, "-o", folder / model, "--target", "c", "--name", model, *options)


def refusal(folder: Path, *command: object, **variables: str) -> str:
    words, environment = list(map(str, command)), {**os.environ, **variables}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("c")
    compile_model(folder, "lookup")
    compile_model(folder, "slow", "--embed-weights")
    declared = [f"--host-op={op}" for op in ("Scale=in0", "Spell=string[in0.0]", "my.Log=")]
    compile_model(folder, "program", "--state", "all=seen", *declared)
    call(folder, *SANITIZED, *STRICT, "-c", "lookup/lookup.c", "slow/slow.c", "program/program.c")
    (folder / "empty").touch()
    tensmith("compile", DIGITS, "-o", folder / "out", "--target", "c", "--dim", "batch=1", "--embed-weights")
    np.savez(folder / "image.npz", image=np.random.default_rng(0).random((1, 1, 8, 8), np.float32))
    return folder


@pytest.mark.parametrize("source", ["c/api.c", "native/program.c", "native/concurrent.cpp"])
def test_it_has_the_native_api(folder: Path, source: str) -> None:
    driver = ["--driver-mode=g++"] if source.endswith(".cpp") else []
    includes, objects = ["-Ilookup", "-Islow", "-Iprogram"], ["lookup.o", "slow.o", "program.o"]
    call(folder, *SANITIZED, *driver, *includes, TESTS / source, *objects, "-lm", "-pthread", "-o", "test")
    call(folder, folder / "test")


def test_it_runs_in_buffers_without_a_system(tmp_path: Path) -> None:
    compile_model(tmp_path, "lookup", "--embed-weights")
    compile_model(tmp_path, "slow", "--embed-weights", "--dim", "batch=1")
    sources = ["-DTENSMITH_FREESTANDING", "lookup/lookup.c", "slow/slow.c"]
    call(tmp_path, *SANITIZED, *STRICT, "-Ilookup", "-Islow", TESTS / "c/buffers.c", *sources, "-lm")
    call(tmp_path, tmp_path / "a.out")


def test_a_microcontroller_needs_no_library(folder: Path) -> None:
    options = ["--target=thumbv7em-none-eabihf", "-mcpu=cortex-m7", "-ffreestanding", "-nostdlibinc", "-O1"]
    call(folder, "clang", *options, *STRICTER, "-c", "out/model.c", "-o", "bare.o")
    needed = {line.split()[-1] for line in call(folder, "nm", "--undefined-only", "bare.o").splitlines()}
    assert {it for it in needed if not it.startswith("__aeabi_")} <= {"memcpy", "memset", "sqrt", "sqrtf"}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("options", "variant"),
    [
        ("-m64", "64-bit"),
        ("-march=haswell", "avx2"),
        ("-march=skylake-avx512", "avx512"),
        ("-march=haswell -DTENSMITH_NO_VECTORS", "64-bit"),
        ("-U__unix__", "64-bit"),
        ("-ffreestanding", "64-bit"),
    ],
)
def test_options_choose_a_variant_without_warnings(
    folder: Path, compiler: str, options: str, variant: str
) -> None:
    command = [compiler, *STRICTER, *options.split(), "out/model.c"]
    call(folder, *command, "-fsyntax-only")
    assert f'#define ts_model_variant "{variant}"' in call(folder, *command, "-E", "-dM")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("clang --target=powerpc64-linux-gnu -ffreestanding", "little-endian"),
        ("clang --target=mips-linux-gnu -ffreestanding", "little-endian"),
        ("clang -ffast-math", "IEEE 754 arithmetic"),
        ("gcc -ffinite-math-only", "IEEE 754 arithmetic"),
        ("gcc -funsafe-math-optimizations", "IEEE 754 arithmetic"),
    ],
)
def test_what_would_go_wrong_does_not_build(folder: Path, command: str, words: str) -> None:
    assert words in refusal(folder, *command.split(), "-E", "out/model.c")


def test_a_model_may_be_too_large_for_32_bits_only(tmp_path: Path) -> None:
    x, y = (models.value(name, "float32", 1 << 15, 1 << 15) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "model", [x], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), tmp_path / "m")
    tensmith("compile", tmp_path / "m", "-o", tmp_path, "--target", "c")
    call(tmp_path, "gcc", *STRICT, "-fsyntax-only", "model.c")
    assert "too large for a 32-bit" in refusal(tmp_path, "clang", "-m32", "-ffreestanding", "-E", "model.c")


def test_names_stay_text(tmp_path: Path) -> None:
    tensmith("compile", models.write("awkward-inputs", tmp_path / "m"), "-o", tmp_path, "--target", "c")
    call(tmp_path, "gcc", *STRICT, "-fsyntax-only", "model.c")
    call(tmp_path, "g++", *STRICT[1:], "-fsyntax-only", "-x", "c++", "model.h")


def test_the_manuals_example(folder: Path) -> None:
    (folder / "main.c").write_text(
        (TESTS.parent / "docs/c.md").read_text().split("```c\n")[1].split("```")[0]
    )
    call(folder, "gcc", *STRICT, "-DTENSMITH_FREESTANDING", "main.c", "out/model.c", "-Iout", "-lm")
    assert 0 < float(call(folder, folder / "a.out")) < 1


@pytest.mark.parametrize("compiler", ["tcc", "gcc -O0 -U__unix__", "clang -O1"])
def test_run_builds_with_any_compiler(folder: Path, compiler: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CC", compiler)
    results = []
    for target in ["c", "reference"]:
        tensmith("run", DIGITS, "--target", target, "--input", folder / "image.npz", "-o", folder / "y.npy")
        results.append(np.load(folder / "y.npy"))
    np.testing.assert_allclose(results[0], results[1], atol=1e-5)


def test_bench_names_the_steps(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CC", "gcc -O0")
    options = ["--input", "image.npz", "--seconds", "0", "--threads", "2", "--profile", "--json"]
    report = json.loads(call(folder, os.environ["TENSMITH"], "bench", "out", *options))
    assert report["engine"] == "64-bit code on 2 threads, built by `gcc -O0`"
    assert report["median_ms"] > 0 and "softmax" in {step["kernel"] for step in report["steps"]}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"CC": "no-such-compiler"}, "cannot start the C compiler no-such-compiler"),
        ({"CC": "gcc", "CFLAGS": "-Ofast"}, "IEEE 754"),
        ({"CC": "tcc", "TENSMITH_RUNNER": "no-such-emulator"}, "cannot start no-such-emulator"),
        ({"CC": "tcc", "TENSMITH_RUNNER": "echo"}, "echo ended without an answer"),
    ],
)
def test_a_wrong_tool_is_named(folder: Path, variables: dict[str, str], words: str) -> None:
    command = [os.environ["TENSMITH"], "run", "out", "--input", "image.npz", "-o", "lost.npz"]
    assert words in refusal(folder, *command, **variables) and not (folder / "lost.npz").exists()


def test_another_models_weights_are_refused(folder: Path, tmp_path: Path) -> None:
    compile_model(tmp_path, "lookup")
    (tmp_path / "lookup/model.weights").write_bytes((folder / "slow/model.weights").read_bytes())
    np.savez(tmp_path / "ids.npz", ids=np.array([1]))
    command = [os.environ["TENSMITH"], "run", "lookup", "--input", "ids.npz", "-o", "rows.npz"]
    assert "not this model's weights" in refusal(tmp_path, *command, CC="tcc")
