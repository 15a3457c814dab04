import json
import os
import socket

import numpy as np
import pytest
from onnx import helper

from bytemill.serving.examples import EDGES_REQUEST
from tests.http.calls import ONE, factor_of, head, metric, onnx_file, put_times, refused, reply_on, times
from tests.servers import eventually


def test_server_metadata_and_health(server):
    for path in ("/v2", "/v2/"):
        described = server.http.get(path).json()
        assert described["name"] == "bytemill"
        assert {"binary_tensor_data", "classification", "statistics"} <= set(described["extensions"])
    assert server.http.get("/v2/health/live").json() == {"live": True}
    assert server.http.get("/v2/health/ready").json() == {"ready": True}
    assert server.http.head("/v2/health/ready").status_code == 200
    assert "openapi.json" in server.http.get("/", follow_redirects=True).text


@pytest.mark.parametrize("model", ["/v2/models/luma", "/v2/models/luma/versions/1"])
def test_a_model_describes_itself(server, model):
    assert server.http.get(model).json() == {
        "name": "luma",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "a", "datatype": "FP32", "shape": [-1, 3]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 1]}],
    }
    assert server.http.get(f"{model}/ready").json() == {"name": "luma", "ready": True}
    config = server.http.get(f"{model}/config").json()
    assert (config["max_batch_size"], config["input"]) == (
        0,
        [{"name": "a", "data_type": "TYPE_FP32", "dims": [-1, 3]}],
    )


@pytest.mark.parametrize(
    ("method", "path", "status", "word"),
    [
        ("GET", "/v3/models", 404, "route"),
        ("GET", "/v2/models/luma/", 404, "route"),
        *[("GET", f"/v2/models/absent{end}", 404, "'absent'") for end in ("", "/ready", "/config", "/stats")],
        *[("GET", f"/v2/models/luma/versions/{v}/stats", 404, "it has 1") for v in ("2", "0", "01", "x", "9" * 40)],
        ("POST", "/v2/models/luma/versions/2/infer", 404, "it has 1"),
        *[("POST", f"/v2/repository/models/absent/{do}", 404, "'absent'") for do in ("load", "unload", "rollback")],
        ("DELETE", "/v2/repository/models/absent", 404, "'absent'"),
        ("DELETE", "/v2/repository/models/luma", 403, "read-only"),
        ("GET", "/v2/models/luma/infer", 405, "use POST"),
        ("GET", "/v2/repository/models/luma", 405, "use DELETE, PUT"),
        ("POST", "/v2/health/live", 405, "use GET, HEAD"),
    ],
)
def test_what_is_not_there(server, method, path, status, word):
    reply = server.http.request(method, path, json={})
    message = refused(reply, status, word)
    assert status != 405 or message.endswith(reply.headers["allow"])


def test_statistics_and_metrics_count_requests(server):
    put_times(server, "counted", 1)
    three = {"inputs": [{"name": "a", "datatype": "FP32", "shape": [3, 1], "data": [1, 2, 3]}]}
    for body in (ONE, three, EDGES_REQUEST):
        server.http.post("/v2/models/counted/infer", json=body)
    server.http.post("/v2/models/counted/infer", content=b"{")
    (stats,) = server.http.get("/v2/models/counted/stats").json()["model_stats"]
    assert (stats["name"], stats["version"], stats["inference_count"], stats["execution_count"]) == (
        "counted",
        "1",
        4,
        2,
    )
    counts = {name: duration["count"] for name, duration in stats["inference_stats"].items()}
    once_each = dict.fromkeys(["success", "fail", "queue", "compute_input", "compute_infer", "compute_output"], 2)
    assert counts == once_each | {"cache_hit": 0, "cache_miss": 0}
    assert 0 < stats["inference_stats"]["compute_infer"]["ns"] < stats["inference_stats"]["success"]["ns"]
    assert stats in server.http.get("/v2/models/stats").json()["model_stats"]
    assert metric(server, "requests_total", model="counted") == 4
    assert metric(server, "errors_total", model="counted", cause="invalid") == 2
    assert metric(server, "request_duration_seconds_bucket", model="counted", le="+Inf") == 4
    assert metric(server, "queue_duration_seconds_count", model="counted") == 2
    assert metric(server, "batch_size_bucket", model="counted", le="1.0") == 2


def test_a_name_that_is_not_in_the_repository_never_becomes_a_label(server):
    before = metric(server, "errors_total", model="", cause="not_found")
    server.http.post("/v2/models/made-up/infer", json=ONE)
    server.http.put("/v2/repository/models/made-up", content=b"not a model")
    assert "made-up" not in server.http.get("/metrics").text
    assert metric(server, "errors_total", model="", cause="not_found") == before + 1


def log_lines(server, request_id):
    lines = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    return [line for line in lines if line.get("request_id") == request_id]


@pytest.fixture(scope="module")
def guarded(start_module_server):
    return start_module_server("--api-key", "key", "--access-log", env={"BYTEMILL_ADMIN_TOKEN": "admin\n"})


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_logs_are_json_and_carry_the_request_id(guarded):
    put_times(guarded, "logged", 1, headers=bearer("admin") | {"X-Request-Id": "put"})
    guarded.http.post(
        "/v2/models/logged/infer", json=ONE | {"id": "a\nb"}, headers=bearer("key") | {"X-Request-Id": "run"}
    )
    (line,) = eventually(lambda: log_lines(guarded, "run"))
    assert {"event": "request", "status": 200, "model": "logged", "version": 1, "id": "a\nb"}.items() <= line.items()
    assert [line["event"] for line in log_lines(guarded, "put")] == ["published", "request"]
    assert "Bearer" not in json.dumps(line)


def test_refusals_are_logged_without_the_access_log(server):
    server.http.get("/v2", headers={"X-Request-Id": "quiet"})
    eventually(lambda: server.http.get("/nowhere", headers={"X-Request-Id": "lost"}) and log_lines(server, "lost"))
    assert (log_lines(server, "lost")[0]["status"], log_lines(server, "quiet")) == (404, [])


MANAGEMENT = [
    ("PUT", "/v2/repository/layers/m"),
    ("PUT", "/v2/repository/models/m"),
    ("DELETE", "/v2/repository/models/m"),
    ("DELETE", "/v2/repository/models/m/versions/1"),
    *[("POST", f"/v2/repository/models/m/{action}") for action in ("load", "unload", "rollback")],
]


@pytest.mark.parametrize(("method", "path"), MANAGEMENT)
def test_management_needs_the_admin_token(guarded, method, path):
    for headers in ({}, bearer("wrong"), {"Authorization": "Basic admin"}, {"Authorization": b"Bearer \xff"}):
        reply = guarded.http.request(method, path, headers=headers)
        refused(reply, 401, "Bearer")
        assert reply.headers["www-authenticate"] == "Bearer"
    refused(guarded.http.request(method, path, headers=bearer("key")), 403, "admin token")
    assert guarded.http.request(method, path, headers=bearer("admin")).status_code in (400, 404)


def test_the_api_key_guards_everything_but_health(guarded):
    put_times(guarded, "keyed", 1, headers=bearer("admin"))
    reads = ["/v2", "/metrics", "/docs", "/openapi.json", "/v2/models/stats", "/v2/models/keyed/ready"]
    reads += ["/docs/swagger-ui-bundle.js", "/docs/swagger-ui.css", "/docs/favicon.png"]
    for method, path in [
        ("POST", "/v2/models/keyed/infer"),
        ("POST", "/v2/repository/index"),
        *(("GET", p) for p in reads),
    ]:
        refused(guarded.http.request(method, path, json=ONE), 401, "API key")
        for token in ("key", "admin"):
            assert guarded.http.request(method, path, json=ONE, headers=bearer(token)).status_code == 200
    assert [guarded.http.get(f"/v2/health/{kind}").status_code for kind in ("live", "ready")] == [200, 200]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "models.example"},
        {"Host": "127.0.0.1.example"},
        {"Host": "localhost:80@example"},
        {"Origin": "https://page.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ],
    ids=str,
)
def test_without_a_token_only_a_local_program_manages(server, headers):
    for method, path in MANAGEMENT:
        refused(server.http.request(method, path, json=times(1), headers=headers), 403, "--admin-token")
    assert server.http.post("/v2/models/edges/infer", json=EDGES_REQUEST, headers=headers).is_success


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can open a socket as another user")
def test_without_a_token_another_user_of_the_machine_cannot_manage(server):
    put_times(server, "not-theirs", 1)
    with socket.socket() as theirs:
        os.fchown(theirs.fileno(), 65534, 65534)
        theirs.connect(("127.0.0.1", server.port))
        theirs.sendall(head(0, method="DELETE", path="/v2/repository/models/not-theirs"))
        status, document = reply_on(theirs)
    assert (status, "own user" in document["error"], factor_of(server, "not-theirs")) == (403, True, 1)


def test_without_a_token_the_docs_page_manages(server):
    for host in (f"127.0.0.1:{server.port}", "LocalHost", "[::1]:8000"):
        put_times(server, "local", 3, headers={"Host": host, "Origin": f"http://{host}"})
    assert factor_of(server, "local") == 3


@pytest.mark.parametrize("flags", [("--host", "0.0.0.0"), ("--api-key", "key")], ids=str)
def test_management_is_off_until_there_is_a_token(start_server, flags):
    reply = start_server(*flags).http.put("/v2/repository/layers/m", json=times(1), headers=bearer("key"))
    refused(reply, 403, "--admin-token")


def test_a_refused_upload_names_types_as_the_protocol_does(server):
    node = helper.make_node("Gather", ["a", "w"], ["y"], name="float32")
    model = onnx_file([node], {"a": [2]}, {"y": [1]}, w=np.float32([0]))
    refused(server.http.put("/v2/repository/models/typed", content=model), 400, "'float32'", "are FP32", "INT64")
    weight = {"name": "weight", "datatype": "FP64", "shape": [1, 1, 1, 1], "data": [1]}
    layer = {"op": "conv", "tensors": [weight]}
    refused(server.http.put("/v2/repository/layers/typed", json=layer), 400, "weight is FP64", "INT8")
    layer = {"op": "conv", "tensors": [weight | {"datatype": "INT8"}], "attributes": {"output_dtype": "INT8"}}
    refused(server.http.put("/v2/repository/layers/typed", json=layer), 400, "uint8, int8")
