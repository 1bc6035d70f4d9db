"""Changing files under a running server, and the cache."""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from processes import PATIENCE, PROGRAMS, ROOT, Process, fetch, wait_for
from serving import PROTOCOLS, Client, Server, manifest, model, replace, scale, tensor

DIGITS = ROOT / "crates/tensmith/demo/digits.onnx"


def factor(server: Server, name: str = "m") -> float | None:
    status, answer = server.post(name, {"inputs": [tensor("x", [1])]})
    return float(answer["outputs"][0]["data"][0]) if status == 200 else None


def test_fifty_swaps_under_load_lose_no_request(tmp_path: Path, cache: Path) -> None:
    path, is_over = replace(tmp_path / "m.onnx", scale(0)), threading.Event()
    with Server(path, cache) as server, ThreadPoolExecutor() as pool:

        def load(protocol: str) -> list[float]:
            client, x, seen = Client(server, protocol), np.arange(1, 999, dtype=np.float32), []
            while not is_over.wait(0.002):
                y = client.infer("m", {"x": x}).as_numpy("y")
                np.testing.assert_array_equal(y, x * y[0])
                seen.append(float(y[0]))
            return seen

        loads = [pool.submit(load, protocol) for protocol in PROTOCOLS * 2]
        try:
            for number in range(1, 51):
                replace(path, scale(number))
                wait_for(lambda: factor(server) == number)  # noqa: B023
        finally:
            is_over.set()
        for seen in [load.result() for load in loads]:
            assert seen == sorted(seen) and len(set(seen)) > 25
        assert server.metric("requests_total") == server.metric("requests_total", outcome="ok")
        # The weights of old versions have been unmapped.
        assert Path(f"/proc/{server.process.pid}/maps").read_text().count("model.weights") <= 1


def test_a_broken_version_leaves_the_last_good_one(tmp_path: Path, cache: Path) -> None:
    path = replace(tmp_path / "m.onnx", scale(2))
    with Server(path, cache) as server:
        good = server.index()["m"]
        path.write_bytes(path.read_bytes()[:-9])
        server.logs(f"m: version {good['version']} goes on serving.*truncated")
        assert server.index()["m"]["state"] == "READY" and "truncated" in server.index()["m"]["reason"]
        assert factor(server) == 2 and server.metric("model_broken") == 1
        assert fetch(server.http, "/v2/health/ready")[0] == 200
        path.unlink()
        server.logs("goes on serving.*cannot read")
        assert factor(server) == 2
        replace(path, scale(2))
        wait_for(lambda: server.index()["m"] == good)
        assert server.metric("model_broken") == 0


def compiler_of(server: Server) -> int | None:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            is_child = int(stat.read_text().rsplit(")")[-1].split()[1]) == server.process.pid
            if is_child and "compiling" in stat.with_name("cmdline").read_text():
                return int(stat.parent.name)
    return None


def test_a_compiler_that_dies_or_hangs_harms_nothing(tmp_path: Path, cache: Path) -> None:
    nodes = " ".join(f"v{number + 1} = Softmax(v{number})" for number in range(20_000))
    slow = model(f"(float[n] v0) => (float[n] v20000) {{ {nodes} }}")
    path = replace(tmp_path / "m.onnx", scale(2))
    with Server(path, cache) as server:
        replace(path, slow)
        os.kill(wait_for(lambda: compiler_of(server)), signal.SIGKILL)
        server.logs("goes on serving.*compiler")
        assert factor(server) == 2

        replace(path, slow)
        os.kill(wait_for(lambda: compiler_of(server)), signal.SIGSTOP)
        assert factor(server) == 2
        replace(path, scale(3))
        wait_for(lambda: factor(server) == 3)
        assert compiler_of(server) is None


def test_a_manifest_is_followed(tmp_path: Path, cache: Path) -> None:
    def entry(name: str, number: int, checked: int | None = None) -> dict[str, object]:
        digest = hashlib.sha256(scale(checked or number).SerializeToString()).hexdigest()
        path = replace(tmp_path / f"{number}.onnx", scale(number)).name
        return {"name": name, "path": path, "sha256": {path: digest}}

    with Server(manifest(tmp_path, entry("m", 1)), cache) as server:
        for number in [2, 1]:
            manifest(tmp_path, entry("m", number))
            wait_for(lambda: factor(server) == number)  # noqa: B023

        manifest(tmp_path, entry("m", 3, checked=4), entry("n", 5), {"path": "absent.onnx"})
        wait_for(lambda: factor(server, "n") == 5)
        assert factor(server) == 1 and "SHA-256" in server.index()["m"]["reason"]
        status, answer = server.post("absent", {"inputs": []})
        assert status == 503 and "cannot read" in answer["error"]
        assert fetch(server.http, "/v2/health/ready")[0] == 200

        replace(tmp_path / "models.json", b'{"format_version": 1, "models": [')
        server.logs("Keeping the last list of models.*line 1")
        wait_for(lambda: server.metric("source_broken") == 1)
        assert (factor(server), factor(server, "n")) == (1, 5)

        manifest(tmp_path, entry("n", 5))
        wait_for(lambda: list(server.index()) == ["n"])
        assert server.metric("source_broken") + server.metric("model_broken") == 0


def test_a_folder_is_followed_with_its_external_data(tmp_path: Path, cache: Path) -> None:
    with Server(tmp_path, cache, until="has no ONNX") as server:
        assert fetch(server.http, "/v2/health/ready")[0] == 503
        onnx.save(
            scale(2), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
        )
        wait_for(lambda: factor(server) == 2)
        replace(tmp_path / "m.data", np.float32(3).tobytes())
        wait_for(lambda: factor(server) == 3)
        (tmp_path / "m.onnx").unlink()
        wait_for(lambda: not server.index())


def test_quantizing_follows_the_manifest(tmp_path: Path, cache: Path) -> None:
    inputs = {"image": np.random.default_rng(0).random((8, 1, 8, 8), np.float32)}
    samples, package = tmp_path / "samples.npz", tmp_path / "package"
    np.savez(samples, image=inputs["image"])
    quantize = ["--target=native", "--quantize=int8-static", f"--calibrate={samples}"]
    subprocess.run([PROGRAMS / "tensmith", "compile", DIGITS, "-o", package, *quantize], check=True)
    subprocess.run(
        [PROGRAMS / "tensmith", "run", package, "--input", samples, "-o", tmp_path / "y.npy"], check=True
    )
    ways: dict[str, dict[str, object]] = {
        "float": {},
        "mode": {"quantize": "int8-static", "calibrate": "samples.npz"},
        "recipe": {"recipe": "package/model.recipe.json"},
    }
    entries = [{"name": name, "path": str(DIGITS), **way} for name, way in ways.items()]
    with Server(manifest(tmp_path, *entries), cache) as server:
        results = {
            name: Client(server, "http").infer(name, inputs).as_numpy("probabilities") for name in ways
        }
        assert [np.array_equal(it, np.load(tmp_path / "y.npy")) for it in results.values()] == [
            False,
            True,
            True,
        ]
        version = server.index()["mode"]["version"]
        np.savez(samples, image=inputs["image"] / 2)
        wait_for(lambda: server.index()["mode"]["version"] != version)


def test_the_cache_goes_by_content(tmp_path: Path) -> None:
    cache = tmp_path / "cache"

    def origin(name: str, number: int, *options: str) -> str:
        with Server(replace(tmp_path / f"{name}.onnx", scale(number)), cache, *options) as server:
            assert factor(server, name) == number
            return server.logs(r"serving version \w+ \((\w+)\)")[1]

    assert [origin("a", 2), origin("b", 2), origin("a", 3), origin("a", 2)] == ["compiled", "cached"] * 2
    for weights in cache.glob("*/*/model.weights"):
        weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    assert [origin("a", 2), origin("a", 2)] == ["compiled", "cached"]
    assert origin("a", 4, "--cache-size=1") == "compiled" and len(list(cache.glob("*/*"))) == 1

    with Server(tmp_path / "a.onnx", cache) as server:
        shutil.rmtree(cache)
        replace(tmp_path / "a.onnx", scale(5))
        wait_for(lambda: factor(server, "a") == 5)


def test_it_is_not_ready_until_every_model_has_served(tmp_path: Path, cache: Path) -> None:
    replace(tmp_path / "a.onnx", b"")
    replace(tmp_path / "m.onnx", scale(2))
    with Server(tmp_path, cache, until="m: serving") as server:
        assert factor(server) == 2 and fetch(server.http, "/v2/health/ready")[0] == 503
        replace(tmp_path / "a.onnx", scale(2))
        wait_for(lambda: fetch(server.http, "/v2/health/ready")[0] == 200)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent.onnx", "cannot read"),
        ("junk.onnx", "not an ONNX model"),
        ("junk.json", "a manifest looks like"),
        ("m.onnx", "other users can write"),
    ],
)
def test_a_start_that_cannot_succeed_ends(tmp_path: Path, source: str, cause: str) -> None:
    for name in ["junk.onnx", "junk.json"]:
        replace(tmp_path / name, b"junk")
    if source == "m.onnx":
        replace(tmp_path / source, scale(2))
        (tmp_path / "packages-1").mkdir()
        (tmp_path / "packages-1").chmod(0o777)
    with Process(PROGRAMS / "tensmith-serve", tmp_path / source, "--http=0", "--cache", tmp_path) as server:
        assert server.process.wait(PATIENCE) == 1 and cause in server.log()
