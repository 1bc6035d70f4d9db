"""Compares the server's throughput with the model's own, and then overloads it.

python benchmark.py MODEL INPUT.npz [--workers N] [--rounds N] [--seconds S] [--overload-seconds S]
"""

import argparse
import asyncio
import collections
import http.client
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from processes import PROGRAMS
from serving import Arrays, Client, Server
from tritonclient.grpc import service_pb2 as messages


class Load:
    """One request, encoded once so that the clients take little of the processor."""

    def __init__(self, server: Server, name: str, arrays: Arrays) -> None:
        self.server, self.path = server, f"/v2/models/{name}/infer"
        client = Client(server, "http")
        inputs = client.inputs(arrays)
        self.body, length = client.triton.generate_request_body(inputs)
        self.headers = {"Inference-Header-Content-Length": str(length), "Content-Length": str(len(self.body))}
        message = messages.ModelInferRequest(
            model_name=name, raw_input_contents=[it.tobytes() for it in arrays.values()]
        )
        for it in inputs:
            message.inputs.add(name=it.name(), datatype=it.datatype(), shape=it.shape())
        self.message = message.SerializeToString()

    def over_http(self) -> Callable[[], object]:
        connection = http.client.HTTPConnection(self.server.http)

        def call() -> None:
            connection.request("POST", self.path, self.body, self.headers)
            response = connection.getresponse()
            assert response.read() and response.status == 200

        return call

    def over_grpc(self) -> Callable[[], object]:
        channel = grpc.insecure_channel(self.server.grpc, options=[("grpc.enable_http_proxy", 0)])
        method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        return lambda: method(self.message)

    async def flood(self, rate: float, seconds: float) -> None:
        """Sends at a fixed rate, whether or not answers come."""
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        request = f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\n{head}\r\n".encode() + self.body
        idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        statuses: collections.Counter[int] = collections.Counter()

        async def call() -> None:
            reader, writer = (
                idle.pop() if idle else await asyncio.open_connection(*self.server.http.split(":"))
            )
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"\ncontent-length: (\d+)", head)[0]))
            statuses[int(head.split()[1])] += 1
            idle.append((reader, writer))

        began, count, resident = time.perf_counter(), int(rate * seconds), [self.server.resident_bytes()]
        async with asyncio.TaskGroup() as calls:
            for number in range(1, count + 1):
                await asyncio.sleep(began + number / rate - time.perf_counter())
                calls.create_task(call())
                if number % (count // 10) == 0:
                    resident.append(self.server.resident_bytes())
        print(f"{count} requests at {rate:.0f}/s took {time.perf_counter() - began:.1f} s: {dict(statuses)}")
        print("resident MB:", *(f"{size / 1e6:.1f}" for size in resident))


def served(connect: Callable[[], Callable[[], object]], clients: int, seconds: float) -> float:
    calls = [connect() for _ in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda call: call(), calls))
        began = time.perf_counter()

        def repeat(call: Callable[[], object]) -> int:
            count = 0
            while time.perf_counter() < began + seconds:
                call()
                count += 1
            return count

        return sum(pool.map(repeat, calls)) / (time.perf_counter() - began)


def in_process(package: Path, inputs: Path, copies: int, seconds: float) -> float:
    command = [
        str(PROGRAMS / "tensmith"),
        "bench",
        str(package),
        f"--input={inputs}",
        f"--seconds={seconds}",
        "--json",
    ]
    benches = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(copies)]
    return sum(int(json.loads(bench.communicate()[0])["runs"]) for bench in benches) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("input", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.8)
    parser.add_argument("--overload-seconds", type=float, default=10)
    options = parser.parse_args()
    workers, seconds = options.workers, options.seconds
    with (
        tempfile.TemporaryDirectory() as cache,
        Server(options.model, Path(cache), f"--workers={workers}") as server,
    ):
        # Both sides run the very same code.
        [package] = Path(cache).glob("*/*")
        load = Load(server, options.model.stem, dict(np.load(options.input)))
        ways: dict[str, Callable[[], float]] = {
            "in process": lambda: in_process(package, options.input, workers, seconds),
            "HTTP": lambda: served(load.over_http, 2 * workers, seconds),
            "gRPC": lambda: served(load.over_grpc, 2 * workers, seconds),
        }
        rates = np.array([[measure() for measure in ways.values()] for _ in range(options.rounds)])
        medians = np.median(rates, axis=0)
        for name, rate, each in zip(ways, medians, rates.T, strict=True):
            print(f"{name}: {rate:.1f}/s, {rate / medians[0]:.0%}, the median of {each.round(1)}")
        if options.overload_seconds:
            asyncio.run(load.flood(10 * medians[0], options.overload_seconds))


if __name__ == "__main__":
    main()
