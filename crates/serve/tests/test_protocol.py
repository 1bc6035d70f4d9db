"""Right answers to good requests, and clear ones to bad requests."""

import gzip
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from processes import ROOT, fetch
from serving import PROTOCOLS, Arrays, Client, Server, model, replace, scale, strings, tensor
from tritonclient.grpc import service_pb2 as messages
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

DIGITS = ROOT / "crates/tensmith/demo/digits.onnx"
# Folders with model.onnx, input.npz and expected.npz, which are tested besides the demo's model.
MORE_MODELS = [Path(folder) for folder in os.environ.get("TENSMITH_MODELS", "").split(":") if folder]
LIMIT = 1 << 20

SAMPLES: Arrays = {
    **{
        name: np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
        for name in ["int8", "int16", "int32", "int64"]
    },
    **{name: np.array([0, 1, np.iinfo(name).max], name) for name in ["uint8", "uint16", "uint32", "uint64"]},
    "bool": np.array([True, False, True]),
    "float16": np.array([0.1, -2, 65504], np.float16),
    "float": np.array([0.1, -1e-40, 3e38], np.float32),
    "double": np.array([0.1 + 0.2, -5e-324, 1e308]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory, cache: Path) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("models")
    replace(folder / "twice.onnx", scale(2))
    replace(folder / "strings.pb", strings())
    replace(folder / 'a "b" é.onnx', scale(2))
    text = "(int64[n] at) => (float[n] y, int64[n] z) { y = Gather(table, at) z = Neg(at) }"
    replace(folder / "lookup.onnx", model(text, table=np.array([5, 6, 7], np.float32)))
    inputs, outputs = (", ".join(f"{name}[n] {side}_{name}" for name in SAMPLES) for side in "xy")
    nodes = " ".join(f"y_{name} = Identity(x_{name})" for name in SAMPLES)
    replace(folder / "echo.onnx", model(f"({inputs}) => ({outputs}) {{ {nodes} }}"))
    with Server(folder, cache, "--max-request-size", LIMIT) as running:
        yield running


def check_model(path: Path, cache: Path, inputs: Arrays, expected: Arrays) -> None:
    with Server(path, cache) as server:
        for protocol in PROTOCOLS:
            result = Client(server, protocol).infer(path.stem, inputs)
            for name, array in expected.items():
                np.testing.assert_allclose(
                    result.as_numpy(name), array, atol=1e-4 * np.abs(array).max(), strict=True
                )


@pytest.mark.parametrize(
    "folder", [None, *MORE_MODELS], ids=lambda folder: folder.name if folder else "digits"
)
def test_a_real_model_gives_the_right_results(folder: Path | None, cache: Path) -> None:
    if folder:
        inputs, expected = (dict(np.load(folder / name)) for name in ["input.npz", "expected.npz"])
        check_model(folder / "model.onnx", cache, inputs, expected)
    else:
        inputs = {"image": np.random.default_rng(0).random((3, 1, 8, 8), np.float32)}
        outputs: Any = ReferenceEvaluator(str(DIGITS)).run(None, inputs)
        check_model(DIGITS, cache, inputs, {"probabilities": outputs[0]})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_health_and_metadata(server: Server, protocol: str) -> None:
    triton, how = Client(server, protocol).triton, {"as_json": True} if protocol == "grpc" else {}
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("twice") and triton.is_model_ready('a "b" é')
    assert not triton.is_model_ready("absent") and not triton.is_model_ready("twice", "1")
    assert "binary_tensor_data" in triton.get_server_metadata(**how)["extensions"]
    metadata = triton.get_model_metadata("lookup", **how)
    described = [
        (it["name"], it["datatype"], [int(length) for length in it["shape"]]) for it in metadata["outputs"]
    ]
    assert described == [("y", "FP32", [-1]), ("z", "INT64", [-1])]
    assert triton.is_model_ready("lookup", metadata["versions"][0])
    index = triton.get_model_repository_index(**how)
    assert [row["state"] for row in (index["models"] if how else index)] == ["READY"] * 5


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("length", [3, 0])
def test_every_type_travels_in_binary(server: Server, protocol: str, length: int) -> None:
    result = Client(server, protocol).infer(
        "echo", {f"x_{name}": it[:length] for name, it in SAMPLES.items()}
    )
    for name, array in SAMPLES.items():
        assert result.as_numpy(f"y_{name}").tolist() == array[:length].tolist()


def test_every_type_travels_in_json(server: Server) -> None:
    client = Client(server, "http")
    # The client sends and takes half precision only in binary, so this mixes the two forms as well.
    inputs = [
        client.inputs({f"x_{name}": it}, binary_data=name == "float16")[0] for name, it in SAMPLES.items()
    ]
    outputs = [
        client.module.InferRequestedOutput(f"y_{name}", binary_data=name == "float16") for name in SAMPLES
    ]
    result = client.triton.infer("echo", inputs, outputs=outputs)
    for name, array in SAMPLES.items():
        assert result.as_numpy(f"y_{name}").tolist() == array.tolist()
    status, answer = server.post("twice", {"id": "7", "inputs": [tensor("x", [1.5, 3e38, "NaN"])]})
    assert (status, answer["id"], answer["outputs"]) == (200, "7", [tensor("y", [3, "Infinity", "NaN"])])


def test_strings_travel_in_every_form(server: Server) -> None:
    texts = ["", 'żółw "\\', "x" * 300]
    encoded = [text.encode() for text in texts]
    for protocol in PROTOCOLS:
        result = Client(server, protocol).infer("strings", {"x": np.array(encoded, object)})
        assert result.as_numpy("y").tolist() == encoded
    answer = server.post("strings", {"inputs": [tensor("x", texts, "BYTES")]})[1]
    assert answer["outputs"] == [tensor("y", texts, "BYTES")]
    request = messages.ModelInferRequest(model_name="strings")
    request.inputs.add(name="x", datatype="BYTES", shape=[2]).contents.bytes_contents.extend([b"a", b""])
    response = messages.ModelInferResponse.FromString(call(server, request.SerializeToString()))
    assert list(response.raw_output_contents) == [b"\1\0\0\0a\0\0\0\0"]


def call(server: Server, request: bytes, method: str = "inference.GRPCInferenceService/ModelInfer") -> bytes:
    with grpc.insecure_channel(server.grpc, options=[("grpc.enable_http_proxy", 0)]) as channel:
        return bytes(channel.unary_unary(f"/{method}")(request))


def test_grpc_takes_typed_contents(server: Server) -> None:
    request = messages.ModelInferRequest(model_name="lookup")
    request.inputs.add(name="at", datatype="INT64", shape=[2]).contents.int64_contents.extend([2, 0])
    response = messages.ModelInferResponse.FromString(call(server, request.SerializeToString()))
    assert np.frombuffer(response.raw_output_contents[0], np.float32).tolist() == [7, 5]
    assert call(server, b"", "grpc.health.v1.Health/Check") == b"\x08\x01"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests_and_chosen_outputs(server: Server, protocol: str, algorithm: str) -> None:
    client = Client(server, protocol)
    option = {"request_compression_algorithm" if protocol == "http" else "compression_algorithm": algorithm}
    at = np.arange(3000) % 3
    result = client.infer("lookup", {"at": at}, outputs=[client.module.InferRequestedOutput("z")], **option)
    assert result.as_numpy("z").tolist() == (-at).tolist() and result.as_numpy("y") is None


GOOD = tensor("x", [1])
BINARY = {"name": "x", "datatype": "FP32", "shape": [1], "parameters": {"binary_data_size": 4}}


@pytest.mark.parametrize(
    ("name", "request_", "status", "cause"),
    [
        ("absent", {"inputs": [GOOD]}, 404, 'no model "absent"'),
        ("twice/versions/1", {"inputs": [GOOD]}, 404, 'no version "1"'),
        ("twice", "text", 400, 'an object with "inputs"'),
        ("twice", {}, 400, "missing field `inputs`"),
        ("twice", {"inputs": []}, 400, 'input "x" is missing'),
        ("twice", {"inputs": [GOOD, GOOD]}, 400, "given twice"),
        ("twice", {"inputs": [tensor("w" * 9999, [1])]}, 400, 'inputs are ["x"]'),
        ("twice", {"inputs": [tensor("x", [1], "INT64")]}, 400, "must be FP32"),
        ("twice", {"inputs": [tensor("x", [1], shape=[1, 1])]}, 400, "1 axes, not 2"),
        ("twice", {"inputs": [tensor("x", [1], shape=[-1])]}, 400, "negative"),
        ("twice", {"inputs": [tensor("x", [1], shape=[2])]}, 400, "needs 2 elements and finds 1"),
        ("twice", {"inputs": [tensor("x", [1], shape=[1 << 62])]}, 413, "over the limit"),
        ("twice", {"inputs": [tensor("x", ["one"])]}, 400, '"one" is no FP32'),
        ("twice", {"inputs": [{**GOOD, "data": None}]}, 400, "either data or"),
        ("twice", {"inputs": [BINARY]}, 400, "0 bytes are left"),
        ("twice", {"inputs": [GOOD], "outputs": [{"name": "q"}]}, 400, 'no output "q"'),
        ("twice", {"inputs": [GOOD], "outputs": [{"name": "y"}] * 2}, 400, "asked for twice"),
        (
            "twice",
            {"inputs": [GOOD], "outputs": [{"name": "y", "parameters": {"classification": 1}}]},
            400,
            "classif",
        ),
        ("twice", {"inputs": [GOOD], "parameters": {"sequence_id": -1}}, 400, "sequence_id"),
        ("lookup", {"inputs": [tensor("at", [3], "INT64")]}, 400, "index"),
    ],
)
def test_a_bad_request_is_told_why(
    server: Server, name: str, request_: object, status: int, cause: str
) -> None:
    found, answer = server.post(name, request_)
    assert found == status and cause in answer["error"] and len(answer["error"]) < 1100
    assert server.post("lookup", {"inputs": [tensor("at", [1], "INT64")]})[1]["outputs"][0]["data"] == [6]


HEAD = json.dumps({"inputs": [BINARY]}).encode()
LENGTH = "Inference-Header-Content-Length"


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"", {}, 400, "JSON"),
        (b'{"inputs": [{"data": ' + b"[" * 99999, {}, 400, "JSON"),
        (HEAD + b"12345", {LENGTH: str(len(HEAD))}, 400, "1 bytes of binary data belong to no input"),
        (HEAD, {LENGTH: "9999"}, 400, LENGTH),
        (HEAD, {LENGTH: "-1"}, 400, LENGTH),
        (bytes(20 * LIMIT), {}, 413, f"limit of {LIMIT} bytes"),
        (
            b"%x\r\n%s\r\n0\r\n\r\n" % (2 * LIMIT, bytes(2 * LIMIT)),
            {"Transfer-Encoding": "chunked"},
            413,
            "limit",
        ),
        (gzip.compress(bytes(20 * LIMIT)), {"Content-Encoding": "gzip"}, 413, "limit"),
        (b"not gzip", {"Content-Encoding": "gzip"}, 400, "decompressed"),
        (b"{}", {"Content-Encoding": "br"}, 415, "gzip or deflate"),
        (None, {}, 405, "takes POST"),
    ],
    ids=range(11),
)
def test_a_bad_body_is_told_why(
    server: Server, body: bytes | None, headers: dict[str, str], status: int, cause: str
) -> None:
    found, answer = fetch(server.http, "/v2/models/twice/infer", body, headers)
    assert found == status and cause in json.loads(answer)["error"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("texts", "cause"),
    [([b"\xff"], "not UTF-8"), ([b"a\0b"], "U\\+0000"), ([b"x" * 9999] + [b""] * 999, "over the limit")],
    ids=range(3),
)
def test_bad_strings(server: Server, protocol: str, texts: list[bytes], cause: str) -> None:
    with pytest.raises(InferenceServerException, match=cause):
        Client(server, protocol).infer("strings", {"x": np.array(texts, object)})


def raw_request(data: bytes, length: int = 1, name: str = "twice") -> bytes:
    request = messages.ModelInferRequest(model_name=name, raw_input_contents=[data])
    request.inputs.add(name="x", datatype=np_to_triton_dtype(np.float32), shape=[length])
    return bytes(request.SerializeToString())


@pytest.mark.parametrize(
    ("request_", "code", "cause"),
    [
        (raw_request(b"1234", name="żaden 100%"), "NOT_FOUND", '"żaden 100%"'),
        (raw_request(b"123"), "INVALID_ARGUMENT", "3 bytes"),
        (raw_request(b"1234") + b"\x3a\x00", "INVALID_ARGUMENT", "2 raw_input_contents"),
        (raw_request(b"1234")[:-1], "INVALID_ARGUMENT", "decode"),
        (b"\x2a\x00" * 99999, "INVALID_ARGUMENT", "fields"),
        (raw_request(bytes(4 * LIMIT), LIMIT), "RESOURCE_EXHAUSTED", "over the limit"),
    ],
    ids=range(6),
)
def test_a_bad_call_is_told_why(server: Server, request_: bytes, code: str, cause: str) -> None:
    with pytest.raises(grpc.RpcError) as caught:
        call(server, request_)
    assert caught.value.code().name == code and cause in caught.value.details()
    assert call(server, raw_request(b"1234"))


def test_stalled_and_garbled_connections_disturb_nobody(server: Server) -> None:
    stalled = []
    start = b"POST /v2/models/twice/infer HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{" % LIMIT
    for address, text in [(server.http, start), (server.http, b"\xff" * 99), (server.grpc, start)] * 100:
        stalled.append(socket.create_connection(("127.0.0.1", int(address.split(":")[1]))))
        stalled[-1].sendall(text)
    assert stalled[1].recv(12) == b"HTTP/1.1 400"
    for protocol in PROTOCOLS:
        assert Client(server, protocol).infer("twice", {"x": np.ones(1, np.float32)}).as_numpy("y") == [2]
    for connection in stalled:
        connection.close()


def test_metrics_count_outcomes_and_only_real_models(server: Server) -> None:
    labels = {"model": r"a \"b\" é", "protocol": "grpc", "outcome": "ok"}
    Client(server, "grpc").infer('a "b" é', {"x": np.ones(1, np.float32)})
    assert server.metric("requests_total", **labels) == 1
    assert server.metric("run_seconds_count", model=labels["model"]) == 1
    server.post("absent", {})
    assert server.metric("requests_total", model="", outcome="not_found") >= 1
    assert b"absent" not in fetch(server.http, "/metrics")[1]
