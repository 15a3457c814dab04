"""Two real servers behind real nginx, with the shipped configuration and only its addresses changed."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import bytemill
from tests.deploy.manifests import DEPLOY
from tests.ports import reserved_port
from tests.programs import find_program
from tests.servers import eventually

CALLERS = 6
MAX_REQUESTS = 20_000  # of each caller
TEMPORARY = "".join(f"{kind}_temp_path {kind}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
MAIN = f"""
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{ access_log off; {TEMPORARY} include site.conf; }}
"""


@contextmanager
def nginx(program, folder, port, first, second):
    site = (DEPLOY / "compose/nginx.conf").read_text().replace("listen 8000", f"listen 127.0.0.1:{port}")
    for name, replica in (("bytemill-a", first), ("bytemill-b", second)):
        site = site.replace(f"{name}:8000", f"127.0.0.1:{replica.port}")
    (folder / "site.conf").write_text(site)
    (folder / "nginx.conf").write_text(MAIN)
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"])

    def listening():
        assert process.poll() is None, (folder / "error.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def answered(replica):
    statistics = replica.http.get("/v2/models/double/stats").json()["model_stats"]
    return sum(version["inference_stats"]["success"]["count"] for version in statistics)


def call_until(stop, url):
    with bytemill.Client(url, timeout=30) as client:
        for number in range(MAX_REQUESTS):
            assert client.infer("double", {"a": np.float32([[number]])})["y"].item() == 2 * number
            if stop.is_set():
                return


def kill_with_requests_in_flight(replica):
    replica.process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    replica.kill()


@pytest.fixture
def ports():
    """For nginx and each replica. A dead replica's port stays ours."""
    with reserved_port() as proxy, reserved_port() as first, reserved_port() as second:
        yield proxy, first, second


@pytest.mark.parametrize("end", [kill_with_requests_in_flight, lambda replica: replica.stop()], ids=["kill", "drain"])
def test_losing_a_replica_loses_no_request(start_server, tmp_path, ports, end):
    program = find_program("nginx")
    first = start_server("--admin-token", "secret", "--port", ports[1])
    second = start_server("--admin-token", "secret", "--port", ports[2], repository=first.repository)
    with nginx(program, tmp_path, ports[0], first, second) as url, bytemill.Client(url, token="secret") as client:
        assert client.put_layer("double", "gemm_f16", tensors={"weight": np.float32([[2]])}) == "1"
        stop = threading.Event()
        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(call_until, stop, url) for _ in range(CALLERS)]
            try:
                eventually(lambda: min(answered(first), answered(second)) > 50)
                end(first)
                before = answered(second)
                eventually(lambda: answered(second) > before + 200 or any(caller.done() for caller in callers))
            finally:
                stop.set()
        for caller in callers:
            caller.result()

        # Past nginx's default body limit of 1 MiB, and with one replica down.
        assert client.put_layer("double", "gemm_f16", tensors={"weight": np.ones((600, 600), np.float32)}) == "2"
        assert client.infer("double", {"a": np.ones((600, 600), np.float32)})["y"].min() == 600

        second.kill()
        with pytest.raises(bytemill.ServerError, match="no replica answered") as refusal:
            client.infer("double", {"a": np.float32([[1]])})
        assert refusal.value.status == 503
