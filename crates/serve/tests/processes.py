"""Starts this workspace's programs on loopback, and watches them."""

import http.client
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = Path(os.environ.get("TENSMITH", ROOT / "target/debug/tensmith")).parent
# Only a failing test waits this long.
PATIENCE = 120

T = TypeVar("T")


def wait_for(find: Callable[[], T | None]) -> T:
    """The first result that is true."""
    deadline, pause = time.monotonic() + PATIENCE, 0.005
    while not (found := find()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return found


def fetch(
    address: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """A GET, or with a body a POST, on a connection of its own."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Process:
    """A program, with a clean environment. Its log is shown if a test fails."""

    http: str

    def __init__(self, *command: object) -> None:
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(part) for part in command], stdout=self.output, stderr=self.output, env={}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        log = self.log()
        self.output.close()
        print(log[-3000:])
        assert "panicked at" not in log

    def log(self) -> str:
        return os.pread(self.output.fileno(), 1 << 24, 0).decode()

    def logs(self, pattern: str) -> re.Match[str]:
        """Waits until the log has this."""

        def find() -> re.Match[str] | None:
            is_running = self.process.poll() is None
            found = re.search(pattern, self.log())
            assert found or is_running, self.log()
            return found

        return wait_for(find)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        text = fetch(self.http, "/metrics")[1].decode()
        series = re.findall(rf"^tensmith_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for found, value in series if all(label in found for label in wanted))

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
