"""The figures of a test, and what they say about the client and about the user's thresholds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from bytemill.loadtest.plan import Level, Period
from bytemill.loadtest.tally import STAGES, Tally

PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
# A percentile with fewer than five replies beyond it changes widely from run to run. So does a rate of few replies.
LEAST_SUCCESSES = {"throughput": 20, "p50": 10, "p95": 100, "p99": 500}
SATURATED = 0.8  # of a core: past this, a Python process queues its own work
NOTABLE_SHARE = 0.01  # of the requests: enough to move p99
KEEPING_UP = 0.9  # of the rate
QUEUEING = 3  # requests that take this many times as long as the fastest one are mostly waiting in the server


@dataclass(frozen=True)
class Step:
    """The figures of one level. Its fields are the JSON report's."""

    concurrency: int | None
    rate: float | None
    requests: int
    throughput: float  # successes a second
    latency_ms: dict[str, float]  # of the successes; empty without any
    mean_ms: dict[str, float]  # the mean latency in parts; empty unless every success had a Server-Timing header
    error_rate: float
    errors: dict[str, int]
    error_messages: dict[str, str]
    processes: int
    client_cores: float
    saturated: bool
    overloaded: bool  # the server, not the client, fell behind the rate
    versions: list[str]
    warnings: list[str]
    rough: list[str]  # the figures that rest on too few successes

    @property
    def label(self) -> str:
        """The level, in a few characters."""
        return f"{self.concurrency}" if self.rate is None else f"{self.rate:g}/s"

    @property
    def kind(self) -> str:
        """What `label` counts."""
        return "concurrency" if self.rate is None else "rate"


def summarize(level: Level, window: Period, tally: Tally, busy: Sequence[float]) -> Step:
    """A level's figures, from its tally and each process's use of a core."""
    failures = tally.errors.total()
    requests = len(tally.latencies) + failures
    latency_ms = {}
    if tally.latencies:
        # Nearest rank: every figure is a latency that some request had.
        seconds = np.percentile(tally.latencies, list(PERCENTILES.values()), method="inverted_cdf")
        latency_ms = {name: round(1000 * float(value), 3) for name, value in zip(PERCENTILES, seconds, strict=True)}
    # The warm-up's late replies stand in for the window's own. Under overload there may be few or none of those.
    throughput = min(tally.completed, len(tally.latencies)) / window.duration
    saturated = max(busy) > SATURATED
    overloaded = not saturated and _is_overloaded(level, tally, throughput)
    return Step(
        concurrency=level.connections if level.rate is None else None,
        rate=level.rate,
        requests=requests,
        throughput=round(throughput, 2),
        latency_ms=latency_ms,
        mean_ms=_split_of_mean(tally),
        error_rate=failures / requests if requests else 0.0,
        errors=dict(tally.errors.most_common()),
        error_messages=tally.messages,
        processes=len(busy),
        client_cores=round(sum(busy), 2),
        saturated=saturated,
        overloaded=overloaded,
        versions=sorted(tally.versions, key=lambda version: (len(version), version)),
        warnings=_warnings(level, tally, requests, max(busy), overloaded),
        rough=[name for name, least in LEAST_SUCCESSES.items() if 0 < len(tally.latencies) < least],
    )


def _split_of_mean(tally: Tally) -> dict[str, float]:
    """Means, because they add up and percentiles do not. `other` is the network, the client and any proxy."""
    if not tally.timed or tally.timed != len(tally.latencies):
        return {}
    sums = {stage: tally.server_ms[stage] for stage in STAGES}
    sums["other"] = max(0, 1000 * sum(tally.latencies) - sum(sums.values()))
    return {part: round(total / tally.timed, 3) for part, total in sums.items()}


def _is_overloaded(level: Level, tally: Tally, throughput: float) -> bool:
    """Too few connections also lose throughput, but then each request that is sent is answered as quickly as ever."""
    if level.rate is None or throughput >= KEEPING_UP * level.rate:
        return False
    if tally.sent and tally.seconds_in_flight / tally.sent > QUEUEING * tally.fastest:
        return True
    return tally.unanswered > (1 - KEEPING_UP) * tally.sent


def _warnings(level: Level, tally: Tally, requests: int, busiest: float, overloaded: bool) -> list[str]:
    notable = max(1, NOTABLE_SHARE * requests)
    if busiest > SATURATED:
        return [
            f"the client is the bottleneck: a load process used {busiest:.0%} of a core, "
            "so the server may manage more. Run the client on more cores, with more --processes"
        ]
    warnings = []
    if tally.late > notable:
        warnings.append(f"the client lacked the CPU to send {tally.late / requests:.0%} of requests on time")
    if overloaded:
        warnings.append(
            "the server cannot keep up, so the latencies and timeouts measure a queue, which more connections would "
            "only lengthen. Lower --rate, or find the most that it serves with --concurrency"
        )
    elif tally.held > notable:
        warnings.append(
            f"{tally.held / requests:.0%} of requests waited for one of the {level.connections} connections, "
            "and that wait is in their latency. Raise --connections to let the server see them"
        )
    return warnings


@dataclass(frozen=True)
class Thresholds:
    """Limits that every step must meet."""

    latency_ms: Mapping[str, float]  # by the names in PERCENTILES
    error_rate: float | None

    def missed(self, step: Step) -> list[str]:
        """A sentence for each limit that the step breaks. A step without one success always fails."""
        if not step.requests:
            return ["no request was due within the duration; lengthen --duration"]
        if not step.latency_ms:
            return ["no request succeeded"]
        misses = [
            f"{name} is {step.latency_ms[name]:g} ms, over the limit of {limit:g} ms"
            for name, limit in self.latency_ms.items()
            if step.latency_ms[name] > limit
        ]
        if self.error_rate is not None and step.error_rate > self.error_rate:
            misses.append(
                f"{100 * step.error_rate:.3g}% of requests failed, over the limit of {100 * self.error_rate:g}%"
            )
        return misses

    def doubts(self, step: Step) -> list[str]:
        """A sentence for each way in which the step is too short for its figures, or for these limits."""
        doubts = []
        if step.rough:
            doubts.append(
                f"too few requests succeeded ({step.requests - sum(step.errors.values())}) to trust the "
                f"{', '.join(step.rough)}; lengthen --duration until {LEAST_SUCCESSES[step.rough[-1]]} do"
            )
        # No failure among n requests shows only that the true share is likely under 3 / n.
        if self.error_rate and step.error_rate <= self.error_rate and 0 < step.requests < 3 / self.error_rate:
            doubts.append(
                f"too few requests were sent ({step.requests}) to show that under {100 * self.error_rate:g}% fail; "
                f"lengthen --duration until {math.ceil(3 / self.error_rate):,} are"
            )
        return doubts


@dataclass
class Report:
    """A whole test."""

    url: str
    model: str
    version: str | None  # that answered the trial request
    server: str
    started: str
    encoding: str
    inputs: dict[str, str]
    request_bytes: int
    window: Period
    thresholds: Thresholds
    steps: list[Step] = field(default_factory=list)

    def failures(self) -> list[str]:
        """Every missed threshold, with its level."""
        return [f"at {step.kind} {step.label}, {miss}" for step in self.steps for miss in self.thresholds.missed(step)]

    def warnings(self) -> list[str]:
        """Every reason to doubt a figure, with its level."""
        warnings = []
        for step in self.steps:
            warnings += [f"at {step.kind} {step.label}, {x}" for x in (*step.warnings, *self.thresholds.doubts(step))]
            if step.versions and step.versions != [self.version]:
                served = " and ".join(step.versions)
                warnings.append(f"at {step.kind} {step.label}, the replies came from version {served}; see --version")
        return warnings

    def to_json(self) -> dict[str, Any]:
        """The report as plain values."""
        failures = self.failures()
        return {**asdict(self), "passed": not failures, "failures": failures, "warnings": self.warnings()}
