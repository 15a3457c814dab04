"""Stopping a server. A request whose body is half sent stays in flight for exactly as long as a test wants."""

import json
import signal

import numpy as np

from bytemill.serving.examples import EDGES_REQUEST
from tests.http.calls import Pending, connect, head, in_flight, metric, place, refused, reply_on, slow_layer
from tests.servers import eventually

BODY = json.dumps(EDGES_REQUEST).encode()


def begin_a_request(server):
    connection = connect(server, head(len(BODY)) + BODY[:10])
    in_flight(server, 1)
    return connection


def drain(server, number=signal.SIGTERM):
    server.process.send_signal(number)
    eventually(lambda: "draining" in server.log())


def test_sigterm_finishes_what_was_accepted(start_server):
    server = start_server("--examples", "--drain-timeout", "2m")
    with begin_a_request(server) as accepted:
        drain(server)
        refused(server.http.get("/v2/health/ready"), 503, "shutting down")
        assert server.http.get("/v2/health/live").headers["connection"] == "close"
        refused(server.http.post("/v2/models/edges/infer", content=BODY), 503, "another replica")
        accepted.sendall(BODY[10:])
        assert reply_on(accepted)[0] == 200
    assert server.process.wait(30) == 0
    assert not list(server.log_path.parent.glob("bytemill-*"))


def test_requests_are_taken_during_the_delay_and_a_second_ctrl_c_ends_it(start_server):
    server = start_server("--examples", "--drain-delay", "2m")
    with begin_a_request(server) as unfinished:
        drain(server, signal.SIGINT)
        refused(server.http.get("/v2/health/ready"), 503, "shutting down")
        assert server.http.post("/v2/models/edges/infer", content=BODY).is_success
        server.process.send_signal(signal.SIGINT)
        assert reply_on(unfinished)[0] == 503
    assert server.process.wait(30) == 0


def test_the_drain_has_a_deadline_and_does_not_wait_for_a_run(start_server):
    server = start_server(
        "--drain-timeout", "0", "--threads", 1, "--max-request-work", "1e15", "--max-request-memory", "1GiB"
    )
    place(server.repository / "slow/1", slow_layer())
    assert server.http.get("/v2/models/slow/ready").is_success
    endless = Pending(server, "slow", {"x": np.zeros((1, 4096, 256, 32), np.uint8)})  # 5e12 operations
    eventually(lambda: metric(server, "cache_hits_total", model="slow"))
    server.process.terminate()
    status, message = endless.result()
    assert (status, "stopped" in message) == (503, True)
    assert server.process.wait(30) == 0
