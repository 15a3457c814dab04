"""The ledger and what is written from it, at thousands of versions and across processes."""

import asyncio
import itertools
import os
import resource

from prometheus_client.parser import text_string_to_metric_families

from bytemill.serving import pacing
from bytemill.serving.telemetry.ledger import ERROR_SLOTS, LATENCY, NO_MODEL, Count, Ledger
from bytemill.serving.telemetry.metrics import prometheus_text
from bytemill.serving.telemetry.statistics import triton_statistics
from tests.serving.workers import in_event_loop


async def scrape(ledger):
    return b"".join([lines async for lines in prometheus_text(ledger, 2**30, ready=True)]).decode()


def in_another_worker(ledger, count):
    if not (pid := os.fork()):
        try:
            ledger.open_section(1)
            count()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


@in_event_loop
async def test_no_count_is_lost_however_many_versions_workers_and_restarts():
    ledger, keys = Ledger(2), [(f"m{number // 2}", number % 2 + 1) for number in range(10_000)]

    def count(some):
        for key in some:
            ledger.row(key)[Count.ITEMS] += key[1]

    count(keys[:100])
    await ledger.catch_up()  # before any section has grown
    count(keys[100:])
    in_another_worker(ledger, lambda: count(keys[:5000]))
    in_another_worker(ledger, lambda: count(keys[5000:] + keys))
    counts = [entry["inference_count"] async for entry in triton_statistics(ledger, keys)]
    assert counts == [3, 6] * 5000


@in_event_loop
async def test_a_ledger_that_cannot_grow_still_counts_in_the_total():
    ledger, limits = Ledger(2), resource.getrlimit(resource.RLIMIT_FSIZE)

    def count():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        for number in range(1, 1001):
            ledger.row(("m", number))[Count.SUCCESSES] += 1

    in_another_worker(ledger, count)
    await ledger.catch_up()
    assert sum(ledger.total(key)[Count.SUCCESSES] for key in ledger.counted()) == 1000
    assert ledger.total(NO_MODEL)[Count.SUCCESSES] > 0


@in_event_loop
async def test_prometheus_reads_the_text_and_versions_add_up_to_their_model():
    ledger = Ledger(1)
    for number, successes, failures in [(1, 5, 0), (2, 1, 3), (0, 0, 2)]:
        row = ledger.row(("m.x-1", number))
        row[Count.SUCCESSES], row[Count.FAILURES], row[ERROR_SLOTS["invalid"]] = successes, failures, failures
        LATENCY.observe(row, number * 10**6)
    families = list(text_string_to_metric_families(await scrape(ledger)))
    assert {family.type for family in families} == {"counter", "histogram", "gauge"}
    samples = {
        (sample.name.removeprefix("bytemill_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert {key: value for key, value in samples.items() if key[0].startswith("version_")} == {
        ("version_requests_total", "m.x-1", "1"): 5,
        ("version_requests_total", "m.x-1", "2"): 4,
        ("version_errors_total", "invalid", "m.x-1", "2"): 3,
    }
    assert (samples["requests_total", "m.x-1"], samples["errors_total", "invalid", "m.x-1"]) == (11, 5)
    buckets = [samples["request_duration_seconds_bucket", le, "m.x-1"] for le in ("0.0001", "0.001", "0.0025", "+Inf")]
    assert (buckets, samples["request_duration_seconds_sum", "m.x-1"]) == ([1, 2, 3, 3], 0.003)
    assert (samples["ready",], samples["memory_budget_bytes",]) == (1, 2**30)


@in_event_loop
async def test_a_scrape_pauses_for_other_work_throughout(monkeypatch):
    class Ticks:
        """A clock by which each step of a paced loop takes 0.1 ms."""

        ticks = itertools.count()

        def monotonic(self):
            return next(self.ticks) / 1e4

    monkeypatch.setattr(pacing, "time", Ticks())
    ledger, written, seen = Ledger(1), [], []
    for number in range(300):
        LATENCY.observe(ledger.row((f"m{number}", 1)), 1)

    async def write():
        async for lines in prometheus_text(ledger, 0, ready=True):
            written.append(lines)

    scraping = asyncio.create_task(write())
    while not scraping.done():
        seen.append(len(written))
        await asyncio.sleep(0)
    assert len(written) > 3000
    assert max(after - before for before, after in itertools.pairwise([*seen, len(written)])) < 10
    assert seen.count(0) > 50  # also while the counters are gathered
