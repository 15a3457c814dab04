"""Start a server on a free loopback port, and stop it afterwards."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from bytemill.tensors import Array
from bytemill.wire import HEADER_LENGTH, decode_message, encode_message

START_SECONDS = 60


@dataclass(frozen=True)
class Request:
    """An inference request, encoded ahead of time."""

    path: str
    body: bytes
    header_length: int | None  # None for JSON


def infer_request(model: str, feeds: Mapping[str, Array], *, binary: bool = True) -> Request:
    fields = {"parameters": {"binary_data_output": True}} if binary else {}
    body, header_length = encode_message(fields, "inputs", feeds, feeds.keys() if binary else ())
    return Request(f"/v2/models/{model}/infer", bytes(body), header_length)


@dataclass(frozen=True)
class Server:
    http: httpx.Client
    pid: int

    def answer(self, request: Request) -> Array:
        """The model's only output."""
        headers = {} if request.header_length is None else {HEADER_LENGTH: str(request.header_length)}
        reply = self.http.post(request.path, content=request.body, headers=headers)
        if reply.is_error:
            raise SystemExit(f"{request.path} answered {reply.status_code}: {reply.text}")
        length = reply.headers.get(HEADER_LENGTH)
        (output,) = decode_message(
            reply.content, int(length) if length else None, "outputs", reply=True
        ).tensors.values()
        return output

    def memory_mib(self, field: str) -> float:
        """`VmRSS` for the resident memory now, or `VmHWM` for its peak. Both count mapped files."""
        (kib,) = re.findall(rf"{field}:\s+(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())
        return int(kib) / 1024

    def is_ready(self) -> bool:
        try:
            return self.http.get("/v2/health/ready").is_success
        except httpx.TransportError:
            return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@contextmanager
def running(command: Sequence[object], port_flag: str, variables: Mapping[str, str]) -> Iterator[Server]:
    """The server inherits this process's CPUs."""
    port = free_port()
    words = [str(word) for word in (*command, port_flag, port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, env={**os.environ, **variables}, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        server, deadline = Server(http, process.pid), time.monotonic() + START_SECONDS
        try:
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(words)} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()


def bytemill_server(folder: Path, *flags: str) -> AbstractContextManager[Server]:
    """Serve the models that `model_path` placed in this folder."""
    (folder / "models").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "bytemill", "serve", folder / "models", "--cache-dir", folder / "cache", *flags]
    return running(command, "--port", {})


def model_path(folder: Path, name: str) -> Path:
    version = folder / "models" / name / "1"
    version.mkdir(parents=True, exist_ok=True)
    return version / "model.onnx"
