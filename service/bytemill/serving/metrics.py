"""The ledger as Prometheus metrics, and as Triton's statistics."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bytemill.serving.ledger import BATCH_SIZE, ERROR_SLOTS, LATENCY, QUEUE_TIME, Count, Gauge, Histogram, Key, Ledger
from bytemill.tensors import Array

_NANOSECONDS = 1e9
_COUNTERS = {
    "requests": ((Count.SUCCESSES, Count.FAILURES), "Inference requests, whatever their outcome."),
    "compute_seconds": ((Count.RUN_TIME,), "Time spent running the model."),
    "request_bytes": ((Count.REQUEST_BYTES,), "Bytes of inference request bodies, once inflated."),
    "response_bytes": ((Count.RESPONSE_BYTES,), "Bytes of successful inference replies."),
    "cache_hits": ((Count.HITS,), "Inference requests that found their model in memory."),
    "cache_misses": ((Count.MISSES,), "Inference requests that waited for their model to load."),
    "loads": ((Count.LOADS,), "Successful loads."),
    "packed_cache_hits": ((Count.LOADS_FROM_CACHE,), "Loads that mapped packed weights from the cache folder."),
    "load_failures": ((Count.LOAD_FAILURES,), "Failed loads."),
    "load_seconds": ((Count.LOAD_TIME,), "Time spent in successful loads."),
    "evictions": ((Count.EVICTIONS,), "Times that the model left memory to make room."),
}
_HISTOGRAMS = {
    "request_duration_seconds": (LATENCY, "Time from an inference request's headers to its reply."),
    "queue_duration_seconds": (QUEUE_TIME, "Time that a successful request waited for its model and a core."),
    "batch_size": (BATCH_SIZE, "Requests in each run of the model."),
}
_GAUGES = {
    "resident_bytes": (Gauge.RESIDENT_BYTES, "Weights, plans and buffers counted against the budget."),
    "resident_models": (Gauge.RESIDENT_MODELS, "Versions in memory, once for each worker that holds them."),
    "requests_in_flight": (Gauge.REQUESTS_IN_FLIGHT, "Requests admitted and not yet answered."),
    "bytes_in_flight": (Gauge.BYTES_IN_FLIGHT, "Bytes of their bodies and replies."),
}


def prometheus_text(ledger: Ledger, memory_budget: int, ready: bool) -> bytes:
    """Every metric, over all workers, in Prometheus's text format."""
    return generate_latest(_LedgerCollector(ledger, memory_budget, ready))


def triton_statistics(key: Key, row: Array) -> dict[str, Any]:
    """One version's entry in `model_stats`."""

    def duration(count: int, time: int) -> dict[str, int]:
        return {"count": int(row[count]), "ns": int(row[time])}

    unused = {"count": 0, "ns": 0}  # Triton's cache of replies
    return {
        "name": key[0],
        "version": str(key[1]),
        "last_inference": int(row[Count.LAST_SUCCESS]),
        "inference_count": int(row[Count.ITEMS]),
        "execution_count": int(row[BATCH_SIZE.first : BATCH_SIZE.sum_slot].sum()),
        "inference_stats": {
            "success": duration(Count.SUCCESSES, Count.SUCCESS_TIME),
            "fail": duration(Count.FAILURES, Count.FAILURE_TIME),
            "queue": duration(Count.SUCCESSES, QUEUE_TIME.sum_slot),
            "compute_input": duration(Count.SUCCESSES, Count.DECODE_TIME),
            "compute_infer": duration(Count.SUCCESSES, Count.COMPUTE_TIME),
            "compute_output": duration(Count.SUCCESSES, Count.ENCODE_TIME),
            "cache_hit": unused,
            "cache_miss": unused,
        },
    }


class _LedgerCollector(Collector):
    def __init__(self, ledger: Ledger, memory_budget: int, ready: bool) -> None:
        self._ledger = ledger
        self._memory_budget = memory_budget
        self._ready = ready
        self._models: dict[str, Array] = {}
        for (name, _), row in sorted(ledger.totals().items()):
            self._models[name] = self._models.get(name, 0) + row

    def collect(self) -> Iterator[Metric]:
        for name, (slots, description) in _COUNTERS.items():
            counter = CounterMetricFamily(f"bytemill_{name}", description, labels=["model"])
            for model, row in self._models.items():
                counter.add_metric([model], sum(int(row[slot]) for slot in slots) / _unit(name))
            yield counter
        yield self._errors()
        for name, (histogram, description) in _HISTOGRAMS.items():
            yield self._histogram(name, histogram, description)
        yield from self._gauges()

    def _errors(self) -> Metric:
        errors = CounterMetricFamily("bytemill_errors", "Requests refused or dropped.", labels=["model", "cause"])
        for model, row in self._models.items():
            for cause, slot in ERROR_SLOTS.items():
                if row[slot] or not model:
                    errors.add_metric([model, cause], int(row[slot]))
        return errors

    def _histogram(self, name: str, histogram: Histogram, description: str) -> Metric:
        family = HistogramMetricFamily(f"bytemill_{name}", description, labels=["model"])
        bounds = [*(str(bound / _unit(name)) for bound in histogram.bounds), "+Inf"]
        for model, row in self._models.items():
            counts = row[histogram.first : histogram.sum_slot].cumsum().tolist()
            if counts[-1] or not model:
                family.add_metric(
                    [model], list(zip(bounds, counts, strict=True)), row[histogram.sum_slot] / _unit(name)
                )
        return family

    def _gauges(self) -> Iterator[Metric]:
        for name, (gauge, description) in _GAUGES.items():
            yield GaugeMetricFamily(f"bytemill_{name}", description, sum(self._ledger.every_worker(gauge)))
        workers = self._ledger.every_worker(Gauge.PID)
        yield GaugeMetricFamily("bytemill_memory_budget_bytes", "The memory budget.", self._memory_budget)
        yield GaugeMetricFamily("bytemill_workers", "Worker processes.", len(workers))
        yield GaugeMetricFamily("bytemill_ready", "1 if the server is ready.", self._ready)
        resident = sum(map(_resident_memory, workers))
        yield GaugeMetricFamily("process_resident_memory_bytes", "Resident memory, added over the workers.", resident)


def _unit(name: str) -> float:
    return _NANOSECONDS if name.endswith("seconds") else 1


def _resident_memory(pid: int) -> int:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
