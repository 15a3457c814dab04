"""What holds for HTTP holds for gRPC: tokens, limits, deadlines, cancelling, merging, metrics, draining and workers."""

import json
import os
import queue
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

import bytemill
from tests.grpc.calls import (
    GRPC,
    INFER,
    Withheld,
    address_of,
    bearer,
    channel_to,
    client_of,
    feed,
    infer_on,
    message,
    pb,
    refusal,
)
from tests.http.calls import in_flight, metric, place, slow_layer, under_load
from tests.servers import eventually

STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
LUMA = message("luma", np.float32([[1, 1, 1]]))


def stream_on(channel, requests, **options):
    start = channel.stream_stream(
        STREAM, pb.ModelInferRequest.SerializeToString, pb.ModelStreamInferResponse.FromString
    )
    return start(iter(requests.get, None), **options)


def test_an_answer_is_counted_logged_and_timed(shared, channel):
    place(shared.repository / "counted/1", 2)
    request = message("counted", id="mine")
    response, call = infer_on(channel).with_call(request, metadata=[("x-request-id", "counted-1")])
    trailers = dict(call.trailing_metadata())
    assert (trailers["x-request-id"], "compute;dur=" in trailers["server-timing"]) == ("counted-1", True)
    with refusal("INVALID_ARGUMENT"):
        infer_on(channel)(message("counted", np.int8([1])))
    assert metric(shared, "requests_total", model="counted") == 2
    assert metric(shared, "errors_total", model="counted", cause="invalid") == 1
    assert metric(shared, "response_bytes_total", model="counted") == response.ByteSize()
    in_flight(shared, 0)
    line = json.loads(eventually(lambda: [line for line in shared.log().splitlines() if "counted-1" in line])[0])
    wanted = {"path": INFER, "status": "OK", "client": "127.0.0.1", "model": "counted", "id": "mine", "batch_size": 1}
    assert wanted.items() <= line.items()


def test_what_is_no_request_is_refused(channel):
    with refusal("INVALID_ARGUMENT", "not a valid inference.ModelInferRequest"):
        channel.unary_unary(INFER)(b"\xff\xff")
    with refusal("INVALID_ARGUMENT", "without a message"):
        channel.stream_unary(INFER)(iter(()))
    with refusal("NOT_FOUND", "☃"):  # the message that quotes it still fits in the trailers
        infer_on(channel)(message("☃" * 10_000))
    with refusal("INVALID_ARGUMENT", "as in Triton"):  # KServe's numbering puts the model's name here
        load = channel.unary_unary("/inference.GRPCInferenceService/RepositoryModelLoad")
        load(
            pb.RepositoryModelLoadRequest(repository_name="double").SerializeToString(),
            metadata=[*bearer("admin").items()],
        )


def test_tokens(start_server):
    server = start_server(*GRPC, "--examples", "--api-key=key", "--admin-token=admin")
    pixel = feed(a=np.float32([[1, 1, 1]]))
    with client_of(server) as client, channel_to(server) as channel:
        assert client.is_server_live() and client.is_server_ready()
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        for use in (
            lambda headers: client.infer("luma", pixel, headers=headers),
            lambda headers: client.get_server_metadata(headers),
            lambda headers: client.is_model_ready("luma", headers=headers),
            lambda headers: client.get_model_metadata("luma", headers=headers),
            lambda headers: client.get_model_config("luma", headers=headers),
            lambda headers: client.get_inference_statistics(headers=headers),
            lambda headers: client.get_model_repository_index(headers),
        ):
            for headers, problem in ((None, "missing"), (bearer("other"), "wrong")):
                with refusal("UNAUTHENTICATED", problem):
                    use(headers)
            assert use(bearer("key")) and use(bearer("admin"))
        for change in (client.load_model, client.unload_model):
            with refusal("PERMISSION_DENIED", "admin token"):
                change("luma", bearer("key"))
        with refusal("UNAUTHENTICATED"):  # before its message is sent
            Withheld(channel).future.result(30)
        requests = queue.Queue()
        with refusal("UNAUTHENTICATED"):
            next(stream_on(channel, requests))
        requests.put(None)


@pytest.fixture(scope="module")
def small(start_module_server):
    limits = "--max-request-size=1MiB", "--max-queue=8", "--max-request-work=1e10", "--stall-timeout=3", "--threads=1"
    server = start_module_server(*GRPC, "--examples", *limits)
    place(server.repository / "slow/1", slow_layer())
    assert server.http.get("/v2/models/slow/ready").is_success
    yield server
    assert "unexpected failure" not in server.log() and "Traceback" not in server.log()


def test_management_is_off_without_a_token(small):
    with client_of(small) as client:
        for change in (client.load_model, client.unload_model):
            with refusal("PERMISSION_DENIED", "--admin-token"):
                change("slow")


def test_limits(small):
    with channel_to(small) as channel:
        infer = infer_on(channel)
        with refusal("RESOURCE_EXHAUSTED", "--max-request-size"):
            infer(message("luma", np.zeros((100_000, 3), np.float32)))
        with refusal("RESOURCE_EXHAUSTED", "larger than max"):  # by gRPC itself, which does not read it
            infer(message("luma", np.zeros((2_000_000, 3), np.float32)))
        with refusal("RESOURCE_EXHAUSTED", "--max-request-work"):
            infer(message("slow", np.zeros((1, 170, 170, 32), np.uint8), "x"))
        stalled = [Withheld(channel) for _ in range(6)]
        in_flight(small, 6)
        with refusal("UNAVAILABLE", "overloaded"):
            infer(LUMA)
        for call in stalled:
            with refusal("DEADLINE_EXCEEDED", "--stall-timeout"):
                call.future.result(30)
        in_flight(small, 0)
        assert infer(LUMA).model_name == "luma"


def test_a_call_that_is_cancelled_or_late_gives_its_place_up(small):
    with channel_to(small) as channel:
        before = [metric(small, "errors_total", cause=cause) for cause in ("client_left", "timeout")]
        cancelled = Withheld(channel)
        in_flight(small, 1)
        cancelled.future.cancel()
        in_flight(small, 0)
        with refusal("DEADLINE_EXCEEDED"):
            Withheld(channel, timeout=0.5).future.result(30)
        in_flight(small, 0)
        after = [metric(small, "errors_total", cause=cause) for cause in ("client_left", "timeout")]
        assert after == [count + 1 for count in before]


def test_waiting_requests_merge_and_keep_their_own_answers(shared, channel):
    place(shared.repository / "merged/1", slow_layer())
    images = np.random.default_rng(0).integers(0, 256, (32, 1, 4, 4, 32), np.uint8)
    requests = [message("merged", image, "x") for image in images]
    together = [infer_on(channel).future(request) for request in requests]  # they wait for the model to load
    answers = [call.result(60) for call in together]
    assert metric(shared, "batch_size_count", model="merged") < len(requests)
    assert answers == [infer_on(channel)(request) for request in requests]


def test_a_cancelled_stream_leaves_nothing_behind(shared, channel):
    requests = queue.Queue()
    for _ in range(8):  # more replies than the client's window takes
        requests.put(message("double", np.zeros((500_000, 1), np.float32)))
    requests.put(message("absent", id="last"))
    stream = stream_on(channel, requests)
    assert not next(stream).error_message
    stream.cancel()
    requests.put(None)
    in_flight(shared, 0)


def test_a_client_that_takes_no_replies_is_dropped(small):
    place(small.repository / "wide/1", bytemill.Conv(np.ones((1, 1, 1, 1), np.int8), pads=1000))  # 4 MB from one pixel
    requests = queue.Queue()
    options = [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]  # so its window stays small
    with grpc.insecure_channel(address_of(small), options) as channel:
        stream = stream_on(channel, requests)
        for _ in range(3):
            requests.put(message("wide", np.ones((1, 1, 1, 1), np.uint8), "x"))
        eventually(lambda: metric(small, "requests_total", model="wide") == 3)
        in_flight(small, 0)
        with refusal("UNAVAILABLE"):
            list(stream)
    requests.put(None)


def test_a_reply_that_is_not_taken_keeps_its_place_until_its_client_is_dropped(small):
    place(small.repository / "unread/1", bytemill.Conv(np.ones((1, 1, 1, 1), np.int8), pads=1000))
    with grpc.insecure_channel(address_of(small), [("grpc.http2.bdp_probe", 0)]) as channel:
        call = channel.stream_stream(INFER)(
            iter([message("unread", np.ones((1, 1, 1, 1), np.uint8), "x").SerializeToString()])
        )
        eventually(lambda: metric(small, "requests_total", model="unread"))
        in_flight(small, 1)
        in_flight(small, 0)
        with refusal("UNAVAILABLE"):
            list(call)


def test_large_messages_are_refused_while_they_arrive(start_server):
    server = start_server(*GRPC, "--examples", "--max-queue-size=16MiB")
    large = message("luma", np.zeros((2**21, 3), np.float32)).SerializeToString()  # 24 MiB, so only one fits
    with ExitStack() as stack:
        channels = [stack.enter_context(channel_to(server)) for _ in range(8)]
        idle = queue.Queue()
        stream = stream_on(channels.pop(), idle)
        assert all(infer_on(channel)(LUMA).model_name == "luma" for channel in channels)

        def refuses_some():
            calls = [channel.unary_unary(INFER).future(large) for channel in channels]
            refusals = [call.details() for call in calls if call.code() == grpc.StatusCode.UNAVAILABLE]
            return any("large messages" in details for details in refusals)

        eventually(refuses_some)  # on loopback, they may all arrive between two looks at the sockets
        in_flight(server, 0)
        for request in (LUMA, None):
            idle.put(request)
        assert [reply.infer_response.model_name for reply in stream] == ["luma"]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_the_services(channel, version):
    ask = channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    questions = {"list_services": ""}, {"file_containing_symbol": "inference.GRPCInferenceService"}
    listed, found = ask(reflection_pb2.ServerReflectionRequest(**question) for question in questions)
    assert "inference.GRPCInferenceService" in [service.name for service in listed.list_services_response.service]
    file = FileDescriptorProto.FromString(found.file_descriptor_response.file_descriptor_proto[0])
    assert "ModelInfer" in [method.name for method in file.service[0].method]


def test_a_refusal_on_a_stream_names_its_request(small):
    requests = queue.Queue()
    for request in (message("luma", np.zeros((100_000, 3), np.float32), id="large"), LUMA, None):
        requests.put(request)
    with channel_to(small) as channel:
        refused, answered = stream_on(channel, requests)
    assert ("--max-request-size" in refused.error_message, refused.infer_response.id) == (True, "large")
    assert answered.infer_response.model_name == "luma"


def test_sigterm_finishes_what_was_accepted(start_server):
    server = start_server(*GRPC, "--examples", "--drain-timeout=2m")
    requests = queue.Queue()
    with channel_to(server) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        stream = stream_on(channel, requests)
        requests.put(LUMA)
        next(stream)
        accepted = Withheld(channel)
        in_flight(server, 1)
        server.process.terminate()
        assert [update.status for update in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        with refusal("UNAVAILABLE", "another replica"):
            next(stream)
        requests.put(None)
        with refusal("UNAVAILABLE"):
            infer_on(channel)(LUMA)
        assert accepted.finish(LUMA).model_name == "luma"
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.log()


def test_calls_are_taken_during_the_delay_and_refused_when_time_is_up(start_server):
    server = start_server(*GRPC, "--examples", "--drain-delay=2m")
    with channel_to(server) as channel, client_of(server) as client:
        unfinished = Withheld(channel)
        in_flight(server, 1)
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: not client.is_server_ready())
        assert infer_on(channel)(LUMA).model_name == "luma"
        server.process.send_signal(signal.SIGINT)
        with refusal("UNAVAILABLE", "stopped"):
            unfinished.future.result(30)
    assert server.process.wait(30) == 0


def test_workers_share_the_port_and_a_dead_one_is_replaced(start_server):
    server = start_server(*GRPC, "--examples", "--workers=2", "--access-log")

    def answering_workers():
        with channel_to(server) as channel:
            infer_on(channel)(LUMA)
        return {json.loads(line)["pid"] for line in server.log().splitlines() if INFER in line and line.endswith("}")}

    first = set(server.workers())
    eventually(lambda: answering_workers() == first)
    os.kill(dead := min(first), signal.SIGKILL)
    eventually(lambda: dead not in server.workers())
    eventually(lambda: len(answering_workers()) == 3)
    assert server.stop() == 0


def test_a_server_under_load_stops_cleanly(start_server):
    server = start_server(*GRPC, "--examples")
    with channel_to(server) as channel:

        def ask():
            return infer_on(channel).future(LUMA).code().name

        with under_load(ask, clients=8) as codes:
            eventually(lambda: len(codes) > 100)
            assert server.stop() == 0
    assert set(codes) <= {"OK", "UNAVAILABLE", "CANCELLED"}
    assert codes.count("CANCELLED") <= 8  # only a call that crosses the GOAWAY, so at most one for each client
    assert "Traceback" not in server.log()


def test_a_port_that_is_taken_is_named(shared, tmp_path):
    port = address_of(shared).rpartition(":")[2]
    command = [sys.executable, "-m", "bytemill", "serve", tmp_path, "--port=0", f"--grpc-port={port}", "--workers=2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode != 0, f"port {port}" in done.stderr, "--grpc-port" in done.stderr) == (True,) * 3


def test_a_server_without_the_flag_loads_no_grpc(server, shared):
    assert ["cygrpc" in Path(f"/proc/{one.process.pid}/maps").read_text() for one in (server, shared)] == [False, True]
