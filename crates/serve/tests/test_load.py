"""The queue, cancelling, sequences and draining."""

import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import PATIENCE, fetch, wait_for
from serving import (
    COUNTER,
    FOR_EVER,
    PROTOCOLS,
    Client,
    Server,
    counter,
    counting,
    manifest,
    replace,
    scale,
    tensor,
)
from tritonclient.utils import InferenceServerException


@pytest.fixture
def models(tmp_path: Path) -> Path:
    replace(tmp_path / "counter.onnx", counter())
    replace(tmp_path / "twice.onnx", scale(2))
    return manifest(tmp_path, COUNTER, {"path": "twice.onnx"})


def send(server: Server, request: object, model: str = "counter") -> http.client.HTTPConnection:
    """Sends a request, and does not wait for its answer."""
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE)
    connection.request("POST", f"/v2/models/{model}/infer", json.dumps(request))
    return connection


def occupy(server: Server, **parameters: object) -> http.client.HTTPConnection:
    """Keeps a worker busy until the connection is closed."""
    connection = send(server, counting(100, FOR_EVER, **parameters))
    wait_for(lambda: server.metric("running") == 1)
    return connection


def test_a_full_queue_refuses_and_a_disconnect_cancels(models: Path, cache: Path) -> None:
    with Server(models, cache, "--workers=1", "--queue=2") as server:
        running = occupy(server)
        patient, impatient = send(server, counting(1)), send(server, counting(2))
        wait_for(lambda: server.metric("admitted", model="counter") == 3)
        refusal = send(server, counting(3)).getresponse()
        assert (refusal.status, refusal.getheader("Retry-After")) == (429, "1")
        with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED.*queue"):
            Client(server, "grpc").count(1)
        other_model = send(server, {"inputs": [tensor("x", [1])]}, "twice")

        impatient.close()
        wait_for(lambda: server.metric("admitted", model="counter") == 2)
        status, answer = server.post("counter", counting(1, timeout=1000))
        assert status == 504 and "in the queue" in answer["error"]

        running.close()
        assert [connection.getresponse().status for connection in [patient, other_model]] == [200, 200]
        assert server.metric("runs_cancelled_total") == 1
        assert server.metric("requests_total", outcome="disconnected") == 2
        wait_for(lambda: server.metric("admitted") + server.metric("buffered_bytes") == 0)


def test_deadlines_stop_a_run(models: Path, cache: Path) -> None:
    with Server(models, cache, "--workers=1") as server:
        for protocol in PROTOCOLS:
            with pytest.raises(InferenceServerException, match="(504|DEADLINE_EXCEEDED).*deadline of 200ms"):
                Client(server, protocol).count(1, FOR_EVER, timeout=200_000)
        client = Client(server, "grpc")
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.count(1, FOR_EVER, client_timeout=0.2)
        assert client.count(1, 3) == 1 and server.metric("runs_cancelled_total") >= 1
    with Server(models, cache, "--timeout=0.2") as server:
        assert server.post("counter", counting(1, FOR_EVER, timeout=1 << 63))[0] == 504
        assert fetch(server.http, "/v2/models/counter/infer", b"{", {"Content-Length": "2"})[0] == 408


def test_a_cancelled_grpc_call_stops_its_run(models: Path, cache: Path) -> None:
    with Server(models, cache) as server, ThreadPoolExecutor() as pool:
        client = Client(server, "grpc")
        call = pool.submit(client.count, 1, FOR_EVER)
        wait_for(lambda: server.metric("running") == 1)
        client.triton.close()
        wait_for(lambda: server.metric("runs_cancelled_total") == 1)
        assert call.exception()


def test_under_overload_every_request_is_answered_and_memory_is_flat(models: Path, cache: Path) -> None:
    with Server(models, cache, "--workers=1", "--queue=2") as server, ThreadPoolExecutor(30) as pool:

        def flood() -> set[int]:
            request = {**counting(1, 50), "padding": " " * 200_000, "outputs": [{"name": "shown"}]}
            return set(pool.map(lambda _: server.post("counter", request)[0], range(400)))

        statuses = flood()
        before = server.resident_bytes()
        assert statuses | flood() | flood() == {200, 429}
        # To keep those requests would take 160 MB.
        assert server.resident_bytes() - before < 16 << 20


def test_stalled_uploads_are_bounded_and_leave_room_for_small_requests(models: Path, cache: Path) -> None:
    with Server(models, cache, "--max-request-size=2M") as server:
        uploads = [http.client.HTTPConnection(server.http) for _ in range(5)]
        for number, upload in enumerate(uploads, 1):
            upload.request("POST", "/v2/models/twice/infer", bytes(2_000_000), {"Content-Length": "2000001"})
            wait_for(lambda: server.metric("buffered_bytes") >= min(number, 4) * 2_000_000)  # noqa: B023
        assert uploads[4].getresponse().status == 429
        assert server.post("counter", counting(1))[0] == 200


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_clients_never_share_state(models: Path, cache: Path, protocol: str) -> None:
    with Server(models, cache, "--workers=2") as server, ThreadPoolExecutor(8) as pool:

        def converse(number: int) -> list[float]:
            client, name = Client(server, protocol), number if number % 2 else f"client {number}"
            totals = []
            for turn in range(10):
                assert client.count(0.5) == 0.5
                totals.append(
                    client.count(number, sequence_id=name, sequence_start=turn == 0, sequence_end=turn == 9)
                )
            return totals

        for number, totals in enumerate(pool.map(converse, range(1, 9)), 1):
            assert totals == [number * turn for turn in range(1, 11)]
        assert server.metric("sequences") == 0


def test_the_life_of_a_sequence(models: Path, cache: Path) -> None:
    with Server(models, cache, "--sequences=2") as server:

        def step(value: float, rounds: int = 0, **parameters: object) -> float:
            """The total, or the status of a failure."""
            status, answer = server.post("counter", counting(value, rounds, **parameters))
            return float(answer["outputs"][0]["data"][0] if status == 200 else status)

        def from_elsewhere(**parameters: object) -> int:
            other = http.client.HTTPConnection(server.http, source_address=("127.0.0.2", 0))
            other.request("POST", "/v2/models/counter/infer", json.dumps(counting(0, 0, **parameters)))
            return other.getresponse().status

        assert step(1, sequence_id=7) == 404
        assert step(1, FOR_EVER, sequence_id=7, sequence_start=True, timeout=1000) == 504
        assert step(1, sequence_id=7, sequence_start=True) == 1
        assert step(1, sequence_id=7, sequence_start=True) == 409
        assert from_elsewhere(sequence_id=7) == 404

        issued = server.post("counter", counting(10, sequence_start=True))[1]["parameters"]["sequence_id"]
        assert step(10, sequence_id=issued) == 20 and from_elsewhere(sequence_id=issued) == 200
        assert step(1, sequence_start=True) == 429

        # Neither a run that is stopped nor a new version touches it.
        assert step(100, FOR_EVER, sequence_id=7, sequence_end=True, timeout=50_000) == 504
        occupy(server, sequence_id=7).close()
        replace(models.with_name("counter.onnx"), counter(-1))
        wait_for(lambda: step(1) == -1)
        assert step(1, sequence_id=7, sequence_end=True) == 2
        assert step(1, sequence_id=7) == 404

    with Server(models, cache, "--sequence-timeout=0.05") as server:
        assert step(1, sequence_id=7, sequence_start=True) == -1
        wait_for(lambda: server.metric("sequences") == 0)
        assert step(1, sequence_id=7) == 404


def test_issued_ids_keep_apart_clients_that_chose_the_same(models: Path, cache: Path) -> None:
    with Server(models, cache, "--issue-sequence-ids") as server:
        client = Client(server, "http")
        starts = [
            server.post("counter", counting(n, sequence_id=1, sequence_start=True))[1] for n in [10, 20]
        ]
        assert [client.count(1, sequence_id=it["parameters"]["sequence_id"]) for it in starts] == [11, 21]
        with pytest.raises(InferenceServerException, match="404.*the id that its start was answered with"):
            client.count(1, sequence_id=1)


def is_listening(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


def test_a_drain_finishes_what_was_accepted(models: Path, cache: Path) -> None:
    with Server(models, cache, "--workers=1") as server, ThreadPoolExecutor() as pool:
        idle = [Client(server, protocol) for protocol in PROTOCOLS]
        assert all(client.triton.is_server_ready() for client in idle)
        running = occupy(server)
        waiting = [
            pool.submit(lambda name: Client(server, name).count(5), protocol) for protocol in PROTOCOLS
        ]
        wait_for(lambda: server.metric("admitted") == 3)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: not is_listening(server.http))
        running.close()
        assert [call.result() for call in waiting] == [5, 5]
        assert server.process.wait(PATIENCE) == 0 and "stalled" not in server.log()


def test_it_serves_but_is_not_ready_during_the_drain_delay(models: Path, cache: Path) -> None:
    with Server(models, cache, "--drain-delay=1000") as server:
        server.process.send_signal(signal.SIGTERM)
        server.logs("Draining")
        for client in [Client(server, protocol) for protocol in PROTOCOLS]:
            assert (
                client.count(1) == 1
                and client.triton.is_server_live()
                and not client.triton.is_server_ready()
            )
        wait_for(lambda: server.process.send_signal(signal.SIGTERM) or server.process.poll() is not None)
        assert server.process.returncode == 1
