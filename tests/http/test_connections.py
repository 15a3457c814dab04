"""HTTP/1.1 itself: framing, the limit on headers, and more connections than there are descriptors."""

import json
import re
import resource
from contextlib import ExitStack, closing
from unittest.mock import Mock

import httpx
import pytest
import uvicorn
from starlette.responses import PlainTextResponse
from uvicorn.server import ServerState

from bytemill.server.connection import Connection, guarded
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.settings import Settings
from tests.http.calls import connect, connection_to, factor_of, head, place, reply_on
from tests.servers import eventually
from tests.serving.workers import in_event_loop, settle

EDGES = json.dumps(EDGES_REQUEST).encode()
CHUNKED = b"POST /v2/models/edges/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
LIMIT = 64 * 1024


@pytest.fixture(scope="module")
def small(start_module_server):
    server = start_module_server("--examples", "--keep-alive=1")
    yield server
    assert "unexpected failure" not in server.log()


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (head("ten"), 400),
        (b"POST /v2/models/edges/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    ],
)
def test_broken_http_gets_json(small, text, status):
    with connect(small, text) as connection:
        assert reply_on(connection)[0] == status


def test_endless_headers_are_cut_off(small):
    with connect(small, b"GET /v2 HTTP/1.1\r\nX-Long: ") as connection, pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"a" * 65536)


def test_an_offer_of_http2_is_declined_and_the_body_kept(small):
    body = json.dumps(EDGES_REQUEST).encode()
    offer = head(len(body), "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")
    with connect(small) as connection:
        for _ in range(2):
            connection.sendall(offer + body)
            assert reply_on(connection)[1]["outputs"][0]["data"] == [40, 0, 40, 0]


def test_pipelined_requests_are_answered_in_order_and_an_idle_connection_closes(small):
    bodies = [json.dumps(EDGES_REQUEST | {"id": str(number)}).encode() for number in range(5)]
    text = b"".join(head(len(body)) + body for body in bodies) + head(0, method="HEAD") + head(1) + b"{"
    with connect(small, text) as connection:
        replies = connection.makefile("rb").read()
    assert re.findall(rb'"id":"(\d)"', replies) == [b"0", b"1", b"2", b"3", b"4"]
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200"] * 5 + [b"405", b"400"]
    assert replies.count(b'{"error"') == 1  # a reply to HEAD has no body


def test_by_default_an_idle_connection_outlasts_the_clients_pools():
    nginx_upstream_seconds = 60
    default = Settings().keep_alive
    assert default > max(httpx.Limits().keepalive_expiry, nginx_upstream_seconds)


def head_of_size(size):
    start = b"GET /v2 HTTP/1.1\r\nA: "
    return start.ljust(size - 4, b"a") + b"\r\n\r\n"


@pytest.mark.parametrize(
    "text",
    [
        head_of_size(LIMIT + 2),
        head_of_size(70_000),
        head_of_size(500_000),
        b"GET /v2 HTTP/1.1\r\n" + b"A: b\r\n" * 12_000 + b"\r\n",
        b"GET /v2?" + b"a" * 70_000 + b" HTTP/1.1\r\n\r\n",
        b"GET /v2 HTTP/1.1\r\nA:" + b" " * 500_000 + b"b\r\n\r\n",
        b"\r\n" * 250_000,
    ],
    ids=["just past", "one field", "several packets", "many fields", "target", "padding", "blank lines"],
)
def test_a_head_past_the_limit_is_refused_however_it_is_made_up(small, text):
    with connect(small, text) as connection:
        assert reply_on(connection) == (431, {"error": f"the request's headers must fit in {LIMIT} bytes"})


@pytest.mark.parametrize(
    "text",
    [CHUNKED + b"0\r\n" + b"A: b\r\n" * 12_000 + b"\r\n", CHUNKED + b"1;" + b"a" * 500_000],
    ids=["trailers", "chunk extension"],
)
def test_the_limit_also_holds_within_a_chunked_body(small, text):
    with connect(small, text) as connection:
        status, document = reply_on(connection)
        assert (status, "must fit" in document["error"]) == (400, True)


def test_the_limit_is_for_each_head_and_not_for_bodies(small):
    padded = EDGES.ljust(200_000)
    with connect(small, head_of_size(LIMIT) * 3 + head(len(padded), "Connection: close") + padded) as connection:
        assert re.findall(rb"HTTP/1.1 (\d+)", connection.makefile("rb").read()) == [b"200"] * 4


def test_a_broken_request_is_refused_after_those_before_it(small):
    with connect(small, head(len(EDGES)) + EDGES + b"not HTTP\r\n\r\n") as connection:
        assert re.findall(rb"HTTP/1.1 (\d{3})", connection.makefile("rb").read()) == [b"200", b"400"]


def test_a_body_that_ends_beside_a_broken_request_is_still_answered(small):
    with connect(small, head(len(EDGES), "Expect: 100-continue")) as connection:
        connection.recv(25)
        connection.sendall(EDGES + b"not HTTP\r\n\r\n")
        assert re.findall(rb"HTTP/1.1 (\d{3})", connection.makefile("rb").read()) == [b"200", b"400"]


def test_a_body_is_asked_for_when_the_client_waits_to_be_asked(small):
    with connect(small, head(len(EDGES), "Expect: 100-continue")) as connection:
        assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(EDGES + b"GET /v2/health/live HTTP/1.0\r\n\r\n")
        assert re.findall(rb"HTTP/1.1 (\d+)", connection.makefile("rb").read()) == [b"200", b"200"]


def test_a_streamed_reply_to_http_1_0_ends_with_the_connection(small):
    with connect(small, b"GET /v2/models/edges/stats HTTP/1.0\r\n\r\n") as connection:
        _, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert json.loads(body)["model_stats"][0]["name"] == "edges"


@pytest.fixture
def cramped(start_server):
    server = start_server("--examples")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    return server


def is_live(connection):
    connection.request("GET", "/v2/health/live")
    return json.load(connection.getresponse())["live"]


@pytest.mark.parametrize("kind", ["silent", "half a head", "used once"])
def test_idle_connections_starve_neither_loading_nor_new_callers(cramped, kind):
    place(cramped.repository / "unloaded/1", 7)
    with ExitStack() as idle:
        pooled = idle.enter_context(closing(connection_to(cramped)))
        assert is_live(pooled)
        for _ in range(300):
            if kind == "used once":
                assert is_live(idle.enter_context(closing(connection_to(cramped))))
            else:
                idle.enter_context(connect(cramped, b"" if kind == "silent" else b"GET /v2 HTTP/1.1\r\nHo"))
        cramped.http = httpx.Client(base_url=cramped.url, trust_env=False, timeout=60)
        assert factor_of(cramped, "unloaded") == 7
        assert kind == "used once" or is_live(pooled)
        eventually(lambda: "ulimit" in cramped.log())


def test_a_request_in_progress_keeps_its_connection_and_a_new_caller_is_told(cramped):
    with ExitStack() as held:
        busy = []
        while len(busy) < 128:
            connection = held.enter_context(connect(cramped, head(len(EDGES), "Expect: 100-continue")))
            if not (first := connection.recv(4096)).startswith(b"HTTP/1.1 100"):
                break
            busy.append(connection)
        assert (len(busy) >= 32, first.startswith(b"HTTP/1.1 503"), b"too many connections" in first) == (True,) * 3
        for connection in busy:
            connection.sendall(EDGES)
            assert reply_on(connection)[0] == 200


@in_event_loop
async def test_a_client_that_reads_nothing_can_pile_up_neither_replies_nor_requests():
    transport = Mock(**{"is_closing.return_value": False, "get_extra_info.return_value": None})
    config = uvicorn.Config(guarded(PlainTextResponse("hello"), bool), interface="asgi3", log_config=None)
    connection = Connection(Mock(), Mock(), config=config, server_state=ServerState(), app_state={})
    connection.connection_made(transport)
    connection.data_received(b"GET / HTTP/1.1\r\n\r\n" * 4)
    transport.writelines.side_effect = lambda _: connection.pause_writing()
    await settle()
    assert (transport.writelines.call_count, transport.pause_reading.called) == (1, True)
    assert not transport.resume_reading.called
    transport.writelines.side_effect = None
    connection.resume_writing()
    await settle()
    assert (transport.writelines.call_count, transport.resume_reading.called) == (4, True)
    assert not transport.write.called  # each head went with its body


def test_head_works_wherever_get_does_and_every_reply_has_a_date(small):
    declared = small.http.get("/openapi.json").json()["paths"]
    paths = [path.format(name="edges", version=1) for path, methods in declared.items() if "get" in methods]
    assert len(paths) > 10
    for path in (*paths, "/", "/docs", "/docs/swagger-ui.css", "/nowhere"):
        got, headed = (small.http.request(method, path, headers={"Connection": "close"}) for method in ("GET", "HEAD"))
        assert (headed.status_code, headed.content) == (got.status_code, b""), path
        assert (headed.headers.keys() ^ got.headers.keys()) <= {"transfer-encoding"} and "date" in got.headers
    with connect(small, b"not HTTP\r\n\r\n") as connection:
        assert b"\r\ndate: " in connection.makefile("rb").read()
