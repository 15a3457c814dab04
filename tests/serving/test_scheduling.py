"""Who runs when, and with whom. The test decides when each batch ends and how the clock moves, so nothing races."""

import asyncio
import gc
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper

import bytemill
from bytemill.serving.management.index import build_index
from bytemill.serving.telemetry.ledger import ERROR_SLOTS, Count
from tests.http.calls import onnx_file, place
from tests.serving.workers import Worker, in_event_loop, settle, until

RNG = np.random.default_rng(0)
DENSE = bytemill.GemmF16(RNG.standard_normal((1024, 1024), np.float32))
POOL = bytemill.SequencePool("sum")


def rows(count, scale=1):
    return {"a": RNG.standard_normal((count, 1024), np.float32) * scale}


SMALL, LARGE = rows(2), rows(16)


def dynamic_quantization():
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["a"], ["q", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["q", "w", "zero"], ["sums"]),
        helper.make_node("Cast", ["sums"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["real", "scale"], ["y"]),
    ]
    weight = np.random.default_rng(1).integers(-128, 128, (1024, 2048), np.int8)
    return onnx_file(nodes, {"a": ["n", 1024]}, {"y": ["n", 2048]}, w=weight)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduled")
    for name, layer in {"dense": DENSE, "other": DENSE, "tiny": POOL, "dynamic": 1}.items():
        place(folder / name / "1", layer)
    (folder / "dynamic/1/model.onnx").write_bytes(dynamic_quantization())
    return folder


@pytest.fixture
def worker_with(repository, tmp_path):
    return lambda **options: Worker(repository, tmp_path, **options)


def bits(caller):
    (outputs,) = caller.outcome
    return outputs["y"].tobytes()


@in_event_loop
async def test_waiting_requests_merge_and_keep_their_bits(worker_with):
    worker, requests = worker_with(), [rows(count) for count in (2, 3, 2, 4, 2, 5)]
    await worker.prepare("dense", *requests)
    callers = [await worker.ask("dense", feeds) for feeds in requests]
    assert worker.running() == [("dense", 1, 1)]  # the first did not wait for company
    await worker.runner.finish()
    assert worker.running() == [("dense", 5, 1)]
    await worker.runner.finish()
    assert [bits(caller) for caller in callers] == [DENSE(feeds["a"]).tobytes() for feeds in requests]


@in_event_loop
async def test_tiny_requests_merge_on_the_event_loop_and_a_bad_one_fails_alone(worker_with):
    worker = worker_with()
    requests = [{"x": RNG.standard_normal((n, 3), np.float32), "offsets": np.int64([0, 1, n])} for n in range(1, 9)]
    await worker.prepare("tiny", *requests)
    callers = [worker.start("tiny", feeds) for feeds in requests]
    await settle()
    assert [bits(caller) for caller in callers] == [POOL(**feeds).tobytes() for feeds in requests]
    assert {caller.call.batch_size for caller in callers} == {8}
    requests[3]["offsets"][1] = 99
    callers = [worker.start("tiny", feeds) for feeds in requests]
    await settle()
    assert callers.pop(3).outcome.cause == "invalid"
    assert [bits(caller) for caller in callers] == [POOL(**feeds).tobytes() for feeds in requests[:3] + requests[4:]]


@in_event_loop
async def test_dynamic_quantization_never_merges(worker_with, repository):
    worker, requests = worker_with(), [rows(1, scale) for scale in range(1, 5)]
    await worker.prepare("dynamic", requests[0])
    callers = [await worker.ask("dynamic", feeds) for feeds in requests]
    await worker.runner.finish_all()
    model = bytemill.load(repository / "dynamic/1/model.onnx")
    assert [bits(caller) for caller in callers] == [model.run(feeds)["y"].tobytes() for feeds in requests]
    assert {caller.call.batch_size for caller in callers} == {1}


@in_event_loop
async def test_a_lone_request_gets_every_thread_and_under_load_each_gets_one(worker_with):
    worker = worker_with(threads=2)
    await worker.prepare("dense", SMALL)
    for _ in range(6):
        await worker.ask("dense", SMALL)
    assert worker.running() == [("dense", 1, 2), ("dense", 1, 1)]
    await worker.runner.finish()
    assert worker.running()[1] == ("dense", 2, 1)  # half of those waiting are left for the other core


@in_event_loop
async def test_models_take_turns(worker_with):
    worker, order = worker_with(), []
    await worker.prepare("dynamic", SMALL)
    await worker.prepare("dense", SMALL)
    for name in ("dynamic", "dynamic", "dynamic", "dynamic", "dense"):
        await worker.ask(name, SMALL)
    while worker.running():
        order.append(worker.running()[0][0])
        await worker.runner.finish()
    assert order == ["dynamic", "dynamic", "dense", "dynamic", "dynamic"]


@in_event_loop
async def test_a_much_smaller_request_does_not_wait_for_a_core(worker_with):
    worker = worker_with()
    await worker.prepare("dense", LARGE)
    await worker.prepare("other", SMALL)
    large = [await worker.ask("dense", LARGE) for _ in range(2)]
    small = await worker.ask("other", SMALL)
    assert worker.running() == [("dense", 1, 1), ("other", 1, 1)]
    await worker.runner.finish(1)
    assert bits(small) == DENSE(SMALL["a"]).tobytes()
    assert [caller.outcome for caller in large] == [None, None]


@pytest.mark.parametrize("small_model", ["dense", "other"])
@in_event_loop
async def test_a_request_that_waits_for_memory_is_passed_but_not_starved(worker_with, repository, small_model):
    needed = bytemill.load(repository / "dense/1/model.onnx").cost(LARGE).memory_bytes
    worker = worker_with(threads=4, max_request_memory=needed)
    half = rows(8)
    await worker.prepare("dense", LARGE, half, SMALL)
    await worker.prepare("other", SMALL)
    await worker.ask("dense", half)
    large, early = await worker.ask("dense", LARGE), await worker.ask(small_model, SMALL)
    assert [name for name, *_ in worker.running()] == ["dense", small_model]
    await worker.runner.finish()
    late = await worker.ask(small_model, SMALL)  # it would fit, but now only the one that passed is in the way
    assert len(worker.running()) == 1
    for caller in (early, large, late):
        assert not caller.reply_begun
        await worker.runner.finish()
        assert bits(caller)


@in_event_loop
async def test_waiting_work_is_dropped_when_its_deadline_passes_or_its_client_leaves(worker_with):
    worker = worker_with()
    await worker.prepare("dense", SMALL)
    running, late, leaver, patient = [await worker.ask("dense", SMALL, timeout=t) for t in (0, 20_000, 0, 21_000)]
    await worker.clock.advance(milliseconds=19)
    assert late.outcome is None
    await worker.clock.advance(milliseconds=1)
    assert (late.outcome.cause, "20000 microseconds" in late.outcome.message) == ("timeout", True)
    await leaver.leave()
    assert leaver.outcome.cause == "client_left"
    await worker.runner.finish()
    assert worker.running() == [("dense", 1, 1)]
    await worker.runner.finish()
    assert bits(running) == bits(patient)
    assert (running.call.times["queue"], patient.call.times["queue"]) == (20 * 10**6, 20 * 10**6)
    counts = await worker.counts("dense")
    assert [counts[slot] for slot in (Count.SUCCESSES, ERROR_SLOTS["timeout"], ERROR_SLOTS["client_left"])] == [3, 1, 1]
    assert worker.engine.admission.in_flight == 0


@in_event_loop
async def test_a_cancelled_request_counts_as_a_client_that_left(worker_with):
    worker = worker_with()
    await worker.prepare("dense", SMALL)
    caller = await worker.ask("dense", SMALL)
    caller.task.cancel()
    await settle()
    assert (caller.task.cancelled(), caller.outcome, worker.engine.admission.in_flight) == (True, None, 0)
    assert (await worker.counts("dense"))[ERROR_SLOTS["client_left"]] == 1


@in_event_loop
async def test_a_query_waits_for_one_slice_of_a_long_request(worker_with):
    worker = worker_with(max_request_work=1e7)  # which the slices pass together, but not alone
    await worker.prepare("dense", SMALL)
    long = await worker.ask("dense", *[SMALL] * 8)
    query = await worker.ask("dense", SMALL)
    await worker.runner.finish()
    await worker.runner.finish()
    assert (query.reply_begun, long.reply_begun) == (True, False)
    await worker.runner.finish_all()
    assert [outputs["y"].tobytes() for outputs in long.outcome] == [bits(query)] * 8
    counts = await worker.counts("dense")
    assert (counts[Count.SUCCESSES], counts[Count.HITS], counts[Count.ITEMS]) == (3, 2, 2 + 2 + 16)


@in_event_loop
async def test_every_slice_runs_on_one_version(tmp_path):
    place(tmp_path / "models/m/1", DENSE)
    worker = Worker(tmp_path / "models", tmp_path)
    await worker.prepare("m", SMALL)
    caller = await worker.ask("m", SMALL, SMALL)
    await (await worker.service.management_for(caller)).unload("m")
    await worker.runner.finish_all()
    assert [outputs["y"].tobytes() for outputs in caller.outcome] == [DENSE(SMALL["a"]).tobytes()] * 2
    assert (await worker.ask("m", SMALL)).outcome.cause == "unavailable"


@in_event_loop
async def test_a_model_that_is_named_in_the_body_has_the_same_share_of_the_queue(worker_with):
    worker = worker_with(max_queue=8)
    await worker.prepare("dense", SMALL)
    await worker.prepare("other", SMALL)
    callers = [await worker.ask("dense", SMALL, named_in_body=True) for _ in range(7)]
    other = await worker.ask("other", SMALL, named_in_body=True)
    await worker.runner.finish_all()
    assert callers.pop().outcome.cause == "overloaded"
    assert {bits(caller) for caller in callers} == {bits(other)}
    assert worker.engine.admission.in_flight == 0


@in_event_loop
async def test_an_evicted_model_is_freed_without_the_garbage_collector(worker_with):
    worker = worker_with()
    await worker.prepare("dense", SMALL)
    residency = worker.engine.residency
    resident = residency.claim(worker.engine.choose("dense", None))
    model, graph = weakref.ref(resident.model), weakref.ref(resident.model.graph)
    gc.disable()
    try:
        residency.drop(resident.version)
        residency.release(resident)
        async with asyncio.timeout(30):  # the thread that loaded or planned it may be slow to let go
            await until(lambda: model() is graph() is None)
    finally:
        gc.enable()


ROOM_FOR_ONE = 3 * 2**20  # `dense` and `other` each take 2 MiB


@in_event_loop
async def test_evicting_a_busy_model_stalls_neither_its_queries_nor_other_loads(worker_with):
    worker = worker_with(threads=3, memory_budget=ROOM_FOR_ONE)
    await worker.prepare("dense", LARGE, SMALL)
    long, newcomer = await worker.ask("dense", LARGE), await worker.ask("other", SMALL)
    await until(lambda: not worker.engine.residency.holds(long.call.version))
    query, as_long = await worker.ask("dense", SMALL), await worker.ask("dense", LARGE)
    assert len(worker.running()) == 2  # the second long one waits, or the model might never come free
    await worker.runner.finish(1)
    assert bits(query) == DENSE(SMALL["a"]).tobytes()
    tiny = worker.start("tiny", {"x": np.ones((1, 3), np.float32), "offsets": np.int64([0, 1])})
    await tiny.task
    assert (bits(tiny), long.reply_begun, newcomer.reply_begun) == (np.ones(3, np.float32).tobytes(), False, False)
    worker.runner.holding = False
    await worker.runner.finish()
    await asyncio.wait([newcomer.task, as_long.task])
    assert (bits(newcomer), bits(as_long)) == (bits(query), bits(long))


@in_event_loop
async def test_listing_and_describing_models_evicts_none(worker_with):
    worker = worker_with(memory_budget=ROOM_FOR_ONE)
    await worker.prepare("dense", SMALL)
    _, signature = await worker.engine.describe("other", None)
    rows = {row["name"]: row for row in await build_index(worker.engine)}
    assert (signature.inputs[0].shape, rows["dynamic"]["state"], rows["dynamic"]["reason"]) == ((-1, 1024), "READY", "")
    assert [name for name, row in rows.items() if row["resident"]] == ["dense"]
    assert (await worker.counts("dense"))[Count.EVICTIONS] == 0
