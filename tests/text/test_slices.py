"""How texts are merged and sliced. The test decides when each slice ends and how the clock moves, so nothing races."""

import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest

from bytemill.http.dialects import tei
from bytemill.inputs.text import SLICE_TOKENS
from bytemill.inputs.tokenizer import Tokenizer
from bytemill.runtime.text_model import TextModel
from bytemill.serving.telemetry.ledger import Count
from tests.http.calls import metric
from tests.serving.workers import Caller, Worker, in_event_loop, settle, until
from tests.text.served import add_text_models, expected, local, model_files
from tests.text.texts import LONG, PLAIN, TEXTS

MANY = PLAIN * 20  # many slices


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sliced")
    for name, content in model_files().items():
        (folder / f"{name}.onnx").write_bytes(content)
    return folder


@pytest.fixture
def worker_with(repository, tmp_path):
    async def make(**options):
        worker = Worker(repository, tmp_path, **{"truncate": True} | options)
        await worker.prepare("classifier", texts("a"))
        await worker.prepare("embedder", texts("a"))
        return worker

    return make


@pytest.fixture
def runs(monkeypatch):
    """The lengths of the texts in each run of a network."""
    seen, run_tokens = [], TextModel.run_tokens

    def watched(model, tokens, *rest):
        seen.append([text.length for text in tokens])
        return run_tokens(model, tokens, *rest)

    monkeypatch.setattr(TextModel, "run_tokens", watched)
    return seen


def texts(*strings):
    return {"text": np.array([text.encode() for text in strings], object)}


def is_answered(caller, name, strings):
    ((output,),) = (outputs.values() for outputs in caller.outcome)
    alone = dict(zip(set(strings), expected(name, set(strings)), strict=True))
    return np.array_equal(output, [alone[text] for text in strings])


@in_event_loop
async def test_waiting_texts_merge_at_any_lengths(worker_with, runs):
    worker, strings = await worker_with(), ["first", "a", LONG[1], "", *PLAIN[:4]]
    callers = [await worker.ask("classifier", texts(text)) for text in strings]
    runs.clear()
    await worker.runner.finish_all()
    assert list(map(len, runs)) == [1, 7] and len(set(runs[1])) > 3
    assert all(is_answered(caller, "classifier", [text]) for caller, text in zip(callers, strings, strict=True))


@pytest.mark.parametrize(("cpus", "merged"), [(1, 3), (2, 1)])
@in_event_loop
async def test_the_event_loop_gets_a_turn_between_slices_unless_it_has_a_core(worker_with, monkeypatch, cpus, merged):
    monkeypatch.setattr("bytemill.serving.scheduling.scheduler.usable_cpus", lambda: cpus)
    worker = await worker_with()
    first = [worker.start("embedder", texts(text)) for text in "ab"]
    await settle()
    await worker.ask("embedder", texts("c"))
    assert worker.running() == [("embedder", 2, 1)]  # those that arrive in one turn of the loop
    for caller in first:
        caller.task.add_done_callback(lambda _: worker.start("embedder", texts("the next")))
    await worker.runner.finish()
    assert worker.running() == [("embedder", merged, 1)]


@in_event_loop
async def test_slices_are_full_and_no_more(worker_with, runs):
    worker, requests = await worker_with(), [MANY, TEXTS, PLAIN, TEXTS[::-1]]
    callers = [await worker.ask("classifier", texts(*strings)) for strings in requests]
    runs.clear()
    await worker.runner.finish_all()
    longest = local("classifier").front_end.settings.max_tokens
    assert all(SLICE_TOKENS - longest < sum(run) <= SLICE_TOKENS for run in runs[:-1])
    assert (await worker.counts("classifier"))[Count.TOKENS] == sum(map(sum, runs)) + 3
    assert all(is_answered(caller, "classifier", strings) for caller, strings in zip(callers, requests, strict=True))


@pytest.mark.parametrize("queried", ["embedder", "classifier"])
@in_event_loop
async def test_a_query_waits_for_one_slice_however_many_are_queued(worker_with, queried):
    worker = await worker_with()
    bulk = [await worker.ask(name, texts(*MANY)) for name in ("embedder", "classifier") * 3]
    for _ in range(3):
        query = await worker.ask(queried, texts("a cat"))
        await worker.runner.finish()
        await worker.runner.finish()
        assert is_answered(query, queried, ["a cat"])
    assert not any(caller.outcome for caller in bulk)


@in_event_loop
async def test_endless_queries_do_not_starve_a_long_request(worker_with):
    worker = await worker_with()
    bulk = await worker.ask("embedder", texts(*MANY))
    for _ in range(100):
        await worker.ask("embedder", texts("a cat"))
        await worker.runner.finish()
    assert is_answered(bulk, "embedder", MANY)


@in_event_loop
async def test_long_requests_take_turns(worker_with):
    worker = await worker_with()
    longer, shorter = [await worker.ask("embedder", texts(*strings)) for strings in (MANY, PLAIN * 2)]
    while not shorter.outcome:
        await worker.runner.finish()
    assert not longer.outcome


@in_event_loop
async def test_a_lone_request_gets_every_thread_and_two_get_one_each(worker_with):
    worker = await worker_with(threads=2)
    await worker.ask("embedder", texts(*MANY))
    assert worker.running() == [("embedder", 1, 2)]
    await worker.ask("embedder", texts(*MANY))
    await worker.runner.finish()
    assert worker.running() == [("embedder", 1, 1)] * 2


@pytest.mark.parametrize("cause", ["timeout", "client_left"])
@in_event_loop
async def test_a_request_that_is_given_up_gets_no_more_slices(worker_with, cause):
    worker = await worker_with()
    caller = await worker.ask("embedder", texts(*MANY), timeout=5000)
    await worker.runner.finish()
    await (worker.clock.advance(milliseconds=5) if cause == "timeout" else caller.leave())
    assert caller.outcome.cause == cause
    await worker.runner.finish()
    assert (worker.running(), worker.engine.admission.in_flight) == ([], 0)


@pytest.mark.parametrize(("flag", "part"), [("max_request_work", "work"), ("max_request_memory", "memory_bytes")])
@in_event_loop
async def test_the_limits_apply_to_each_slice(worker_with, runs, flag, part):
    model, short = local("embedder"), ["a cat", "a dog"] * 100
    limit = sum(getattr(model.cost(texts(text)), part) for text in ("a cat", LONG[1])) // 2
    worker = await worker_with(**{flag: limit})
    callers = [await worker.ask("embedder", texts(*strings)) for strings in (short, ["a"], [LONG[1]], ["b"])]
    runs.clear()
    await worker.runner.finish_all()
    assert max(map(sum, runs)) < 2 * model.front_end.settings.max_tokens
    assert f"--{flag.replace('_', '-')} is" in callers.pop(2).outcome.message
    assert all(map(is_answered, callers, ["embedder"] * 3, (short, ["a"], ["b"])))


@in_event_loop
async def test_texts_are_tokenized_only_within_a_turn_on_a_compute_thread(worker_with, monkeypatch):
    worker, tokenized, ids = await worker_with(), [], Tokenizer.ids
    monkeypatch.setattr(Tokenizer, "ids", lambda self, strings: tokenized.extend(strings) or ids(self, strings))
    for strings in (MANY * 5, ["a cat"], MANY):
        await worker.ask("embedder", texts(*strings))
    assert (len(worker.running()), tokenized) == (1, [])
    await worker.runner.finish()
    assert 0 < len(tokenized) < len(MANY)


@pytest.mark.parametrize("truncate", [True, False])
@in_event_loop
async def test_each_text_and_a_rerankers_query_are_tokenized_once(worker_with, monkeypatch, truncate):
    worker, tokenized, ids = await worker_with(truncate=truncate), [], Tokenizer.ids
    query, documents = "a" + " " * 99, [f"{number:200}" for number in range(400)]
    await worker.prepare("reranker", texts("a") | {"query": texts("a")["text"]})
    monkeypatch.setattr(Tokenizer, "ids", lambda self, strings: tokenized.extend(strings) or ids(self, strings))
    caller = await worker.ask("reranker", texts(*documents) | {"query": texts(query)["text"]})
    await worker.runner.finish_all()
    assert sorted(tokenized) == sorted([query, *documents]) and len(caller.outcome[0]["score"]) == 400


@in_event_loop
async def test_a_text_that_is_too_long_is_found_before_any_runs(worker_with, runs):
    worker = await worker_with(truncate=False)
    runs.clear()
    caller = await worker.ask("embedder", texts(*["a cat"] * 2000, LONG[1]))
    await worker.runner.finish_all()
    assert caller.outcome.message.startswith("text 2000 is longer") and not runs


@pytest.mark.parametrize("step", ["answer", "run_tokens"])
@in_event_loop
async def test_a_bug_in_a_slice_leaves_no_request_waiting(worker_with, monkeypatch, step):
    worker = await worker_with()
    monkeypatch.setattr(TextModel, step, lambda *_, **__: 1 / 0 if step == "answer" else None)
    callers = [await worker.ask("embedder", texts(text)) for text in "abc"]
    await worker.runner.finish_all()
    assert [caller.outcome.cause for caller in callers] == ["internal"] * 3


def test_tokenizers_count_against_the_budget(start_server):
    """The weights of all three would fit many times over."""
    sizes = [local(name).front_end.resident_bytes for name in model_files()]
    assert sum(local(name).packed_bytes for name in model_files()) < min(sizes) / 4
    server = start_server("--memory-budget", int(2.5 * max(sizes)))
    add_text_models(server)
    for name in [*model_files()] * 2:
        reply = server.http.post("/tokenize", json={"inputs": "a", "model": name})
        assert (reply.status_code, metric(server, "resident_models")) == (200, 2)
    assert server.http.post("/embed", json={"inputs": "a cat"}).status_code == 200  # it is found while evicted


@in_event_loop
async def test_a_query_overtakes_a_long_listing_of_tokens(worker_with):
    worker = await worker_with()
    body = json.dumps({"inputs": "a " * 2**17}).encode()
    listing = Caller(worker.clock)
    exchange = SimpleNamespace(call=listing.call, scope={"query_string": b""}, read=lambda: asyncio.sleep(0, body))
    worker.engine.admit(listing.call, 0)
    listed = asyncio.create_task(tei.tokenize(worker.engine, exchange))
    await until(worker.running)
    query = await worker.ask("embedder", texts("a cat"))
    await worker.runner.finish(1)
    assert is_answered(query, "embedder", ["a cat"]) and not listed.done()
    listed.cancel()
