"""Two real servers behind real nginx, with the shipped configuration and only its addresses changed."""

import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import bytemill
from bytemill.http.app import ROUTERS
from tests.deploy.manifests import DEPLOY
from tests.http.calls import ONE, put_times, refused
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
    with nginx_with(site, program, folder, port) as url:
        yield url


@contextmanager
def nginx_with(site, program, folder, port):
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


@contextmanager
def stand_in(received, *, answers):
    """A replica that reads each change whole. Unless it `answers`, it then hangs up, as if killed before its reply."""

    class Handler(BaseHTTPRequestHandler):
        def change(self):
            received.append((self.command, self.path, len(self.rfile.read(int(self.headers["Content-Length"] or 0)))))
            if answers:
                self.send_response(200)
                self.end_headers()

        do_PUT = do_POST = do_DELETE = change

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(port=server.server_port)
        finally:
            server.shutdown()


CHANGES = pytest.mark.parametrize(
    ("method", "size"), [("PUT", 100), ("PUT", 2_000_000), ("PUT", 10_000_000), ("POST", 2), ("DELETE", 0)]
)
STAGE = "/v2/repository/models/m?stage=true"


@CHANGES
def test_a_change_that_reached_a_replica_is_not_repeated(tmp_path, ports, method, size):
    received = []
    with (
        stand_in(received, answers=False) as first,
        stand_in(received, answers=False) as second,
        nginx(find_program("nginx"), tmp_path, ports[0], first, second) as url,
    ):
        reply = httpx.request(method, url + STAGE, content=bytes(size), trust_env=False, verify=False)
    assert (reply.status_code, received) == (503, [(method, STAGE, size)])
    assert "no replica answered" in reply.json()["error"]


@CHANGES
def test_a_change_goes_past_a_replica_that_is_down(tmp_path, ports, method, size):
    received, down = [], SimpleNamespace(port=ports[1])
    with (
        stand_in(received, answers=True) as second,
        nginx(find_program("nginx"), tmp_path, ports[0], down, second) as url,
    ):
        reply = httpx.request(method, url + STAGE, content=bytes(size), trust_env=False, verify=False)
    assert "Connection refused" in (tmp_path / "error.log").read_text()
    assert (reply.status_code, received) == (200, [(method, STAGE, size)])


def test_inference_on_every_route_is_repeated(tmp_path, ports):
    routes = [route for router in ROUTERS if router.inference for route in router.routes]
    paths = {route.path_format.format(name="m", version=1, task="text-ranking") for route in routes}
    assert {"/v1/embeddings", "/embed", "/v2/models/m/classify"} < paths
    for path in paths:  # a new nginx each time, because it soon stops trying a replica that fails
        lost, received = [], []
        with (
            stand_in(lost, answers=False) as first,
            stand_in(received, answers=True) as second,
            nginx(find_program("nginx"), tmp_path, ports[0], first, second) as url,
        ):
            reply = httpx.post(url + path, content=b"{}", trust_env=False, verify=False)
        assert (reply.status_code, lost, received) == (200, [("POST", path, 2)], [("POST", path, 2)])


def test_a_plain_proxy_cannot_change_models_even_as_the_servers_own_user(server, tmp_path, ports):
    put_times(server, "proxied", 2)
    site = f"server {{ listen 127.0.0.1:{ports[0]}; location / {{ proxy_pass {server.url}; }} }}"
    with nginx_with(site, find_program("nginx"), tmp_path, ports[0]) as url:
        refused(httpx.delete(f"{url}/v2/repository/models/proxied", trust_env=False), 403, "proxy", "--admin-token")
        assert httpx.post(f"{url}/v2/models/proxied/infer", json=ONE, trust_env=False).is_success
