"""The app as plain ASGI: under another server, inside middleware, mounted, and with routes of another API."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import uvicorn
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Mount

from bytemill.http import app as http_app
from bytemill.http.context import TheEngine, TheExchange, parse_document
from bytemill.http.exchange import Reply
from bytemill.http.refusals import ErrorForm
from bytemill.http.routing import Router
from bytemill.runtime import compiling
from bytemill.server.asgi import create_app
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.telemetry.ledger import Count
from tests.http.calls import ONE, onnx_times, place, refused, slow_layer, times
from tests.servers import eventually
from tests.serving.workers import HeldRunner, Worker, in_event_loop, until

PAGE = "https://page.example"


@contextmanager
def under_uvicorn(app, prefix=""):
    server = uvicorn.Server(uvicorn.Config(app, http="h11", loop="asyncio", lifespan="on", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["stamp"] = "seen"
    return response


@pytest.mark.parametrize("prefix", ["", "/under/here"], ids=["wrapped", "mounted"])
def test_under_uvicorn_and_starlettes_middleware(tmp_path, prefix):
    place(tmp_path / "models/slow/1", slow_layer())
    app = create_app(tmp_path / "models", examples=True, cache_dir=tmp_path, admin_token="admin", preload=("slow",))
    if prefix:
        app = Starlette(routes=[Mount(prefix, app)], middleware=[Middleware(BaseHTTPMiddleware, dispatch=stamp)])
    else:
        app = BaseHTTPMiddleware(app, dispatch=stamp)
    with under_uvicorn(CORSMiddleware(GZipMiddleware(app), allow_origins=[PAGE]), prefix) as client:
        client.headers["origin"] = PAGE
        eventually(lambda: client.get("/v2/health/ready").is_success)
        answered, missing = (client.post(f"/v2/models/{name}/infer", json=EDGES_REQUEST) for name in ("edges", "none"))
        assert answered.json()["outputs"][0]["data"] == [40, 0, 40, 0]
        refused(missing, 404, "'none'")
        for reply in (answered, missing, client.get("/v2/models/none"), client.get("/nowhere")):
            assert (reply.headers["access-control-allow-origin"], reply.headers["stamp"]) == (PAGE, "seen")
            assert reply.headers["x-request-id"]
        # This one waits for a thread, and so listens for the client's departure meanwhile.
        pixels = {"name": "x", "datatype": "UINT8", "shape": [1, 2, 2, 32], "data": [1] * 128}
        assert client.post("/v2/models/slow/infer", json={"inputs": [pixels]}).status_code == 200
        refused(client.put("/v2/repository/layers/m", json=times(3)), 401, "admin token")
        client.put("/v2/repository/layers/m", json=times(3), headers={"authorization": "Bearer admin"})
        assert client.post("/v2/models/m/infer", json=ONE).json()["outputs"][0]["data"] == [3]
        metrics = client.get("/metrics")
        assert (metrics.headers["content-encoding"], 'requests_total{model="m"} 1.0' in metrics.text) == ("gzip", True)
        assert "/v2/models/{name}/infer" in client.get("/openapi.json").json()["paths"]


def test_under_another_server_nobody_is_local(tmp_path):
    with under_uvicorn(create_app(tmp_path, cache_dir=tmp_path)) as client:
        refused(client.put("/v2/repository/layers/m", json=times(3)), 403, "management is off")


def test_every_route_is_fastapis_and_its_middleware_sees_inference(tmp_path):
    app = create_app(tmp_path, examples=True, cache_dir=tmp_path)
    app.middleware("http")(stamp)
    app.get("/mine")(lambda: "mine")
    assert all(isinstance(route, APIRoute) for route in app.routes)
    with under_uvicorn(app) as client:
        reply = client.post("/v2/models/edges/infer", json=EDGES_REQUEST)
        assert (reply.status_code, reply.headers["stamp"], client.get("/mine").json()) == (200, "seen", "mine")


def client_of(worker, *routers):
    app = http_app.create_app(worker.service, (*routers, *http_app.ROUTERS))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


class Scale(BaseModel):
    model: str
    values: list[float]


class Complaint(BaseModel):
    complaint: str


COMPLAINTS = ErrorForm(
    Complaint, lambda failure, status: (422 if status == 400 else status, {"complaint": failure.cause}), (422,)
)
other_api = Router(errors=COMPLAINTS, inference=True)


@other_api.post("/scale", response_model=list[float])
@other_api.takes(Scale)
async def scale(engine: TheEngine, exchange: TheExchange) -> Reply:
    request = parse_document(Scale, await exchange.read())
    exchange.call.name = request.model
    slices = [await engine.run(exchange.call, {"a": np.float32([[value]])}) for value in request.values]
    return Reply(json.dumps([outputs["y"].item() for outputs in slices]).encode())


@in_event_loop
async def test_one_declaration_gives_a_route_its_path_its_errors_its_counts_and_its_page(tmp_path):
    place(tmp_path / "models/triple/1", 3)
    worker = Worker(tmp_path / "models", tmp_path, api_key="key")
    client, good = client_of(worker, other_api), {"model": "triple", "values": [1.0, 2.0]}
    assert (await client.post("/scale", json=good)).json() == {"complaint": "unauthorized"}
    client.headers["authorization"] = "Bearer key"
    reply = await client.post("/scale", json=good)
    assert (reply.json(), "compute;dur" in reply.headers["server-timing"]) == ([3, 6], True)
    for method, body, expected in [
        ("POST", {}, (422, "invalid")),
        ("POST", good | {"model": "none"}, (404, "not_found")),
        ("GET", None, (405, "invalid")),
    ]:
        reply = await client.request(method, "/scale", json=body)
        assert (reply.status_code, reply.json()["complaint"]) == expected
    counts = await worker.counts("triple")
    assert (counts[Count.SUCCESSES], counts[Count.ITEMS], worker.engine.admission.in_flight) == (1, 2, 0)
    document = (await client.get("/openapi.json")).json()
    operation = document["paths"]["/scale"]["post"]
    assert "schemas/Scale" in str(operation["requestBody"]) and "schemas/Complaint" in str(
        operation["responses"]["422"]
    )
    assert {"Scale", "Complaint"} <= set(document["components"]["schemas"])


@in_event_loop
async def test_health_answers_while_a_large_body_is_read_or_written(tmp_path):
    place(tmp_path / "models/m/1", 2)
    worker = Worker(tmp_path / "models", tmp_path)
    codec = worker.engine.codec = HeldRunner()
    codec.holding, client = True, client_of(worker)
    tensor = {"name": "a", "datatype": "FP32", "shape": [2**16, 1], "data": [1] * 2**16}
    pending = asyncio.create_task(client.post("/v2/models/m/infer", json={"inputs": [tensor]}))
    for _ in ("decoding", "encoding"):
        await until(lambda: codec.running or pending.done())
        assert ((await client.get("/v2/health/live")).is_success, pending.done()) == (True, False)
        await codec.finish()
    assert (await pending).json()["outputs"][0]["data"] == [2] * 2**16


@in_event_loop
async def test_health_answers_while_a_model_packs(tmp_path, monkeypatch):
    (tmp_path / "m.onnx").write_bytes(onnx_times(2))
    packing, may_end, compile_model = threading.Event(), threading.Event(), compiling.compile_model

    def held(*arguments):
        packing.set()
        assert may_end.wait(30)
        return compile_model(*arguments)

    monkeypatch.setattr(compiling, "compile_model", held)
    client = client_of(Worker(tmp_path / "m.onnx", tmp_path))
    pending = asyncio.create_task(client.post("/v2/models/m/infer", json=ONE))
    await until(packing.is_set)
    assert ((await client.get("/v2/health/live")).is_success, pending.done()) == (True, False)
    may_end.set()
    assert (await pending).status_code == 200
