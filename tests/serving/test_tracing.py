"""Where a request's time went: in the access log, and in traces that a real OTLP receiver on loopback is sent."""

import http.server
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from bytemill.server.asgi import create_app
from bytemill.serving.examples import EDGES_REQUEST
from bytemill.serving.telemetry.trace_settings import ignore_unknown_values, wanted_exporters
from tests.grpc.calls import GRPC, client_of, feed
from tests.ports import reserved_port
from tests.servers import eventually

EDGES = "/v2/models/edges/infer"
CALLERS_SPAN = "b7ad6b7169203331"


class Receiver(otlp_grpc.TraceServiceServicer):
    """Takes OTLP over both protocols, on loopback."""

    def __init__(self):
        self.spans, self.resources = [], []
        receiver = self

        class OverHttp(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.Export(otlp.ExportTraceServiceRequest.FromString(body), None)
                self.send_response(200)
                self.end_headers()

        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), OverHttp)
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        otlp_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {"http/protobuf": self._http.server_port, "grpc": self._grpc.add_insecure_port("127.0.0.1:0")}
        self._grpc.start()

    def Export(self, request, context):
        for sent in request.resource_spans:
            self.resources.append(attributes_of(sent.resource))
            self.spans += [span for scope in sent.scope_spans for span in scope.spans]
        return otlp.ExportTraceServiceResponse()

    def variables(self, protocol):
        endpoint = f"http://127.0.0.1:{self._ports[protocol]}"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def trace(self, number):
        """The request's span, and those inside it in order."""
        spans = [span for span in self.spans if int.from_bytes(span.trace_id) == number]
        (request,) = [span for span in spans if span.parent_span_id.hex() == CALLERS_SPAN]
        steps = [span for span in spans if span.parent_span_id == request.span_id]
        return request, sorted(steps, key=lambda span: span.start_time_unix_nano)

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0)


def attributes_of(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def within(trace, sampled=True):
    return {"traceparent": f"00-{trace:032x}-{CALLERS_SPAN}-0{int(sampled)}"}


def requests_logged(server, path):
    return [json.loads(line) for line in server.log().splitlines() if f'"{path}"' in line and line.endswith("}")]


@pytest.fixture
def receiver():
    running = Receiver()
    yield running
    running.close()


def test_each_request_continues_its_caller_s_trace(start_server, receiver):
    server = start_server("--examples", "--access-log", *GRPC, env=receiver.variables("http/protobuf"))
    server.http.post(EDGES, json=EDGES_REQUEST, headers=within(1) | {"X-Request-Id": "first"})
    server.http.post("/v2/models/absent/infer", json=EDGES_REQUEST, headers=within(2))
    server.http.post(EDGES, json=EDGES_REQUEST | {"parameters": {"timeout": 1}}, headers=within(3))
    with client_of(server) as client:
        client.infer("luma", feed(a=np.float32([[1, 1, 1]])), headers=within(4))
    server.http.post(EDGES, json=EDGES_REQUEST, headers=within(5, sampled=False))
    assert server.http.post(EDGES, json=EDGES_REQUEST, headers={"traceparent": "damaged"}).is_success
    assert server.stop() == 0  # which sends what is still waiting

    request, steps = receiver.trace(1)
    assert (request.name, request.kind) == ("POST /v2/models/{name}/infer", request.SPAN_KIND_SERVER)
    wanted = {"bytemill.model": "edges", "bytemill.version": 1, "bytemill.batch_size": 1, "url.path": EDGES}
    wanted |= {"http.response.status_code": 200, "bytemill.request_id": "first"}
    assert wanted.items() <= attributes_of(request).items()
    assert [step.name for step in steps] == ["decode", "load", "queue", "compute", "encode"]
    moments = [moment for step in steps for moment in (step.start_time_unix_nano, step.end_time_unix_nano)]
    moments = [request.start_time_unix_nano, *moments, request.end_time_unix_nano]
    assert moments == sorted(moments)
    logged = requests_logged(server, EDGES)[0]
    assert logged["trace_id"] == request.trace_id.hex()
    assert logged["compute_ms"] == round((steps[3].end_time_unix_nano - steps[3].start_time_unix_nano) / 1e6, 3)

    failed = [receiver.trace(number)[0] for number in (2, 3)]
    assert [(attributes_of(span)["error.type"], span.status.code) for span in failed] == [
        ("not_found", 0),
        ("timeout", 2),
    ]
    request, steps = receiver.trace(4)
    assert (request.name, attributes_of(request)["rpc.grpc.status_code"]) == (
        "inference.GRPCInferenceService/ModelInfer",
        0,
    )
    assert len(steps) == 5
    # The caller did not sample the fifth, the sixth starts a trace of its own, and health checks make none.
    assert len({span.trace_id for span in receiver.spans}) == 5
    assert 5 not in {int.from_bytes(span.trace_id) for span in receiver.spans}
    assert receiver.resources[0]["service.name"] == "bytemill"


def test_every_worker_exports_over_grpc(start_server, receiver):
    variables = receiver.variables("grpc") | {"OTEL_SERVICE_NAME": "search", "OTEL_BSP_SCHEDULE_DELAY": "20"}
    server = start_server("--examples", "--workers=2", env=variables)

    def exporting_workers():
        server.http.post(EDGES, json=EDGES_REQUEST, headers={"Connection": "close"})
        return {resource["process.pid"] for resource in receiver.resources}

    eventually(lambda: exporting_workers() == set(server.workers()))
    assert {resource["service.name"] for resource in receiver.resources} == {"search"}


def test_a_collector_that_is_down_stops_nothing(start_server):
    with reserved_port() as port:
        server = start_server("--examples", env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"})
        assert server.http.post(EDGES, json=EDGES_REQUEST).is_success
        assert server.stop() == 0


def test_the_access_log_says_where_the_time_went_and_loads_no_tracer(start_server):
    server = start_server("--examples", "--access-log", env={"PYTHONPROFILEIMPORTTIME": "1"})
    timing = server.http.post(EDGES, json=EDGES_REQUEST).headers["server-timing"]
    (line,) = eventually(lambda: requests_logged(server, EDGES))
    for step in ("decode", "queue", "compute", "encode"):
        assert f"{step};dur={line[f'{step}_ms']:.3f}" in timing
    assert (line["batch_size"], "trace_id" in line) == (1, False)
    assert "compute_ms" not in requests_logged(server, "/v2/health/ready")[0]
    assert ("bytemill.serving.service" in server.log(), "opentelemetry.sdk" in server.log()) == (True, False)


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"SERVICE_NAME": "a"}, []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "e"}, ["http/protobuf"]),
        ({"EXPORTER_OTLP_ENDPOINT": "e", "SDK_DISABLED": "TRUE"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "e", "TRACES_EXPORTER": "none"}, []),
        ({"TRACES_EXPORTER": "otlp, console", "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, ["grpc", "console"]),
        ({"TRACES_EXPORTER": "zipkin"}, []),
        ({"TRACES_EXPORTER": "zipkin,console"}, ["console"]),
        ({"EXPORTER_OTLP_ENDPOINT": "e", "EXPORTER_OTLP_PROTOCOL": "http/json"}, ["http/protobuf"]),
    ],
)
def test_the_standard_variables(monkeypatch, variables, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    ignore_unknown_values()
    assert wanted_exporters() == wanted


def test_values_that_cannot_be_honoured_are_logged_and_traces_still_go(start_server, receiver):
    unknown = {"TRACES_EXPORTER": "zipkin", "PROPAGATORS": "tracecontext,xray", "EXPORTER_OTLP_COMPRESSION": "zstd"}
    variables = receiver.variables("http/protobuf") | {f"OTEL_{name}": value for name, value in unknown.items()}
    server = start_server("--examples", env=variables | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"})
    assert server.http.post(EDGES, json=EDGES_REQUEST).is_success
    assert server.stop() == 0
    assert all(f'"value": "{value}"' in server.log() for value in ("zipkin", "xray", "zstd", "http/json"))
    assert receiver.spans


def test_a_variable_that_the_sdk_refuses_only_turns_traces_off(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")
    create_app(tmp_path)
    assert "no traces are sent" in caplog.text
