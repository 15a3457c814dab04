"""The ledger as Prometheus metrics, in the text format.

The lines are written here, and not by prometheus_client: it makes objects for every sample, which takes seconds for
thousands of models, and it cannot pause for other requests.
"""

import mmap
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import accumulate, chain
from pathlib import Path

from bytemill.serving.pacing import paced
from bytemill.serving.telemetry.ledger import (
    BATCH_SIZE,
    ERROR_SLOTS,
    LATENCY,
    QUEUE_TIME,
    Count,
    Gauge,
    Histogram,
    Ledger,
    add_up,
)

Rows = dict[str, list[int]]  # by their labels

_NANOSECONDS = 1e9
_NAMELESS = 'model=""'  # it has every series, so that each exists from the start
_OUTCOMES = Count.SUCCESSES, Count.FAILURES
_COUNTERS = {
    "requests": (_OUTCOMES, "Inference requests, whatever their outcome."),
    "compute_seconds": ((Count.RUN_TIME,), "Time spent running the model."),
    "request_bytes": ((Count.REQUEST_BYTES,), "Bytes of inference request bodies, once inflated."),
    "response_bytes": ((Count.RESPONSE_BYTES,), "Bytes of successful inference replies."),
    "tokens": ((Count.TOKENS,), "Tokens in successful requests to a text model, after any cut."),
    "truncated_texts": ((Count.TRUNCATED_TEXTS,), "Texts in those requests that were cut to the token limit."),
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


async def prometheus_text(ledger: Ledger, memory_budget: int, ready: bool) -> AsyncIterator[bytes]:
    """Every metric, over all workers, a few lines at a time."""
    await ledger.catch_up()
    # Each version's counters are copied at one moment, so that its metrics agree with each other.
    versions: Rows = {}
    models: Rows = {}
    async for name, number in paced(ledger.counted()):
        # No label needs escaping: a model's name matches NAME_PATTERN.
        row, label = ledger.total((name, number)), f'model="{name}"'
        models[label] = add_up((models[label], row)) if label in models else row
        if number:  # 0 is for the requests that no version could be chosen for
            versions[f'{label},version="{number}"'] = row
    sections = (
        *(_counter(name, *declared, models) for name, declared in _COUNTERS.items()),
        _errors("errors", "Requests refused or dropped.", models),
        _counter("version_requests", _OUTCOMES, "Inference requests for a version, whatever their outcome.", versions),
        _errors("version_errors", "Inference requests for a version that were refused or dropped.", versions),
        *(_histogram(name, *declared, models) for name, declared in _HISTOGRAMS.items()),
        _gauges(ledger, memory_budget, ready),
    )
    async for lines in paced(chain(*sections)):
        yield lines.encode()


def _counter(name: str, slots: tuple[int, ...], description: str, rows: Rows) -> Iterator[str]:
    metric, unit = f"bytemill_{name}_total", _unit(name)
    yield _heading(metric, "counter", description)
    for labels, row in rows.items():
        yield f"{metric}{{{labels}}} {sum([row[slot] for slot in slots]) / unit}\n"


def _errors(name: str, description: str, rows: Rows) -> Iterator[str]:
    yield _heading(metric := f"bytemill_{name}_total", "counter", description)
    for labels, row in rows.items():
        errors = [(cause, row[slot]) for cause, slot in ERROR_SLOTS.items() if row[slot] or labels == _NAMELESS]
        yield "".join(f'{metric}{{cause="{cause}",{labels}}} {count}.0\n' for cause, count in errors)


def _histogram(name: str, histogram: Histogram, description: str, rows: Rows) -> Iterator[str]:
    metric, unit = f"bytemill_{name}", _unit(name)
    yield _heading(metric, "histogram", description)
    bounds = [*(bound / unit for bound in histogram.bounds), "+Inf"]
    lines = "".join(f'{metric}_bucket{{le="{bound}",$}} %d.0\n' for bound in bounds)
    lines += f"{metric}_count{{$}} %d.0\n{metric}_sum{{$}} %r\n"
    for labels, row in rows.items():
        counts = list(accumulate(row[histogram.first : histogram.sum_slot]))
        values = (*counts, counts[-1], row[histogram.sum_slot] / unit)
        yield (lines % values).replace("$", labels) if counts[-1] or labels == _NAMELESS else ""


def _gauges(ledger: Ledger, memory_budget: int, ready: bool) -> Iterator[str]:
    for name, (gauge, description) in _GAUGES.items():
        yield _gauge(f"bytemill_{name}", description, sum(ledger.every_worker(gauge)))
    workers = ledger.every_worker(Gauge.PID)
    yield _gauge("bytemill_memory_budget_bytes", "The memory budget.", memory_budget)
    yield _gauge("bytemill_workers", "Worker processes.", len(workers))
    yield _gauge("bytemill_ready", "1 if the server is ready.", ready)
    resident = sum(map(_resident_memory, workers))
    yield _gauge("process_resident_memory_bytes", "Resident memory, added over the workers.", resident)


def _gauge(metric: str, description: str, value: int) -> str:
    return f"{_heading(metric, 'gauge', description)}{metric} {float(value)}\n"


def _heading(metric: str, kind: str, description: str) -> str:
    return f"# HELP {metric} {description}\n# TYPE {metric} {kind}\n"


def _unit(name: str) -> float:
    return _NANOSECONDS if name.endswith("seconds") else 1


def _resident_memory(pid: int) -> int:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
