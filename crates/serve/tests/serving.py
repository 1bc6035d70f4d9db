"""A server for tests, clients of it, and small models."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tritonclient.grpc
import tritonclient.http
from numpy.typing import NDArray
from onnx import numpy_helper, parser
from processes import PATIENCE, PROGRAMS, Process, fetch
from tritonclient.utils import np_to_triton_dtype

Arrays = dict[str, NDArray[Any]]
PROTOCOLS = ["http", "grpc"]
# So many rounds of `counter` never end.
FOR_EVER = 1 << 60


class Server(Process):
    def __init__(self, source: Path, cache: Path, *options: object, until: str = "Ready|: broken: ") -> None:
        addresses = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
        super().__init__(
            PROGRAMS / "tensmith-serve", source, "--cache", cache, *addresses, "--poll=0.03", *options
        )
        try:
            self.http, self.grpc = self.logs(r"HTTP on (\S+)\ngRPC on (\S+)\n").groups()
            assert self.logs(until)[0] != ": broken: "
        except BaseException:
            self.__exit__()
            raise

    def post(self, model: str, request: object) -> tuple[int, Any]:
        status, body = fetch(self.http, f"/v2/models/{model}/infer", json.dumps(request).encode())
        return status, json.loads(body)

    def index(self) -> dict[str, Any]:
        return {row["name"]: row for row in json.loads(fetch(self.http, "/v2/repository/index", b"")[1])}


class Client:
    """NVIDIA's client, over either protocol."""

    def __init__(self, server: Server, protocol: str) -> None:
        if protocol == "http":
            self.module = tritonclient.http
            self.triton = self.module.InferenceServerClient(server.http, network_timeout=PATIENCE)
        else:
            self.module = tritonclient.grpc
            direct = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
            self.triton = self.module.InferenceServerClient(server.grpc, channel_args=direct)

    def inputs(self, arrays: Arrays, **how: object) -> list[Any]:
        inputs = []
        for name, array in arrays.items():
            inputs.append(self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array, **how)
        return inputs

    def infer(self, model: str, arrays: Arrays, **options: object) -> Any:
        return self.triton.infer(model, self.inputs(arrays), **options)

    def count(self, step: float, rounds: int = 0, **options: object) -> float:
        """Calls `counter`."""
        arrays: Arrays = {"step": np.array([step], np.float32), "rounds": np.array(rounds, np.int64)}
        return float(self.infer("counter", arrays, **options).as_numpy("shown")[0])


def tensor(name: str, data: list[Any], datatype: str = "FP32", **fields: object) -> dict[str, object]:
    return {"name": name, "datatype": datatype, "shape": [len(data)], "data": data, **fields}


def counting(step: float, rounds: int = 0, **parameters: object) -> dict[str, object]:
    """A request to `counter`, in JSON."""
    inputs = [tensor("step", [step]), tensor("rounds", [rounds], "INT64", shape=[])]
    return {"inputs": inputs, "parameters": parameters}


def model(text: str, **weights: NDArray[Any]) -> onnx.ModelProto:
    parsed = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph_ {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed


def scale(factor: float) -> onnx.ModelProto:
    return model("(float[n] x) => (float[n] y) { y = Mul(x, factor) }", factor=np.array(factor, np.float32))


def counter(factor: float = 1) -> onnx.ModelProto:
    """Adds each step to its state, and first works for as many rounds as it is told."""
    text = """(float[1] step, int64 rounds, float[1] total)
    => (float[1] shown, float[1] next, float[64, 64] work) {
        work = Loop(rounds, , square) <body = round (int64 i, bool go, float[64, 64] a)
        => (bool on, float[64, 64] c) {
            on = Identity(go)
            b = MatMul(a, square)
            c = Tanh(b)
        }>
        next = Add(total, step)
        shown = Mul(next, factor)
    }"""
    return model(text, square=np.eye(64, dtype=np.float32) * 2, factor=np.array(factor, np.float32))


def strings() -> bytes:
    """A TensorFlow graph whose output y is its input x, since only that format has strings."""

    def field(tag: int, *parts: bytes) -> bytes:
        return bytes([tag << 3 | 2, len(b"".join(parts))]) + b"".join(parts)

    string, open_axis = field(2, b"\x30\x07"), field(2, b"\x08" + b"\xff" * 9 + b"\x01")
    attributes = (
        field(5, field(1, b"dtype"), string),
        field(5, field(1, b"shape"), field(2, field(7, open_axis))),
    )
    x = field(1, field(1, b"x"), field(2, b"Placeholder"), *attributes)
    return x + field(
        1, field(1, b"y"), field(2, b"Identity"), field(3, b"x"), field(5, field(1, b"T"), string)
    )


COUNTER = {"path": "counter.onnx", "states": {"next": "total"}}


def replace(path: Path, content: onnx.ModelProto | bytes) -> Path:
    staged = path.with_name(".staged")
    staged.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return staged.replace(path)


def manifest(folder: Path, *models: object) -> Path:
    return replace(folder / "models.json", json.dumps({"format_version": 1, "models": models}).encode())
