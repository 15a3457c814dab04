"""Latency against throughput, as inline SVG. The page's style sheet colours it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bytemill.loadtest.results import Step
from bytemill.loadtest.tables import figure_of

SERIES = "p50", "p95", "p99"
WIDTH, HEIGHT = 860, 420
LEFT, RIGHT, TOP, BOTTOM = 90, 830, 40, 365  # the plot's edges
LOGARITHMIC_SPAN = 30  # overload multiplies latency, which would flatten the rest of a linear chart


@dataclass(frozen=True)
class Axis:
    """Maps values between the first and last tick onto pixels."""

    ticks: Sequence[float]
    pixels: tuple[int, int]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """The pixel of a value."""
        scale = math.log if self.logarithmic else float
        share = (scale(value) - scale(self.ticks[0])) / (scale(self.ticks[-1]) - scale(self.ticks[0]))
        return round(self.pixels[0] + share * (self.pixels[1] - self.pixels[0]), 1)


def latency_chart(steps: Sequence[Step]) -> str:
    """The chart of the steps that had a success, or nothing if none had."""
    steps = sorted((step for step in steps if step.latency_ms), key=lambda step: step.rate or step.concurrency or 0)
    if not steps:
        return ""
    across = Axis(_linear_ticks(max(step.throughput for step in steps)), (LEFT, RIGHT))
    up = _latency_axis([step.latency_ms[name] for step in steps for name in SERIES])
    parts = [*_grid(across, up), *_legend(steps[0].kind), *_curves(steps, across, up), *_labels(steps, across, up)]
    opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Latency against throughput">'
    return "\n".join([opening, *parts, "</svg>"])


def _linear_ticks(highest: float) -> list[float]:
    highest = 1.05 * highest or 1.0
    magnitude = 10.0 ** math.floor(math.log10(highest / 6))
    stride = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 6 >= highest)
    return [index * stride for index in range(math.ceil(highest / stride) + 1)]


def _latency_axis(latencies: Sequence[float]) -> Axis:
    low, high = min(latencies), max(latencies)
    if high <= LOGARITHMIC_SPAN * low:
        return Axis(_linear_ticks(high), (BOTTOM, TOP))
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return Axis([10.0**power for power in powers], (BOTTOM, TOP), logarithmic=True)


def _text(x: float, y: float, anchor: str, text: str, extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {extra}>{text}</text>'


def _grid(across: Axis, up: Axis) -> Iterator[str]:
    for tick in across.ticks:
        yield f'<path class="grid" d="M{across.place(tick)} {TOP}V{BOTTOM}"/>'
        yield _text(across.place(tick), BOTTOM + 20, "middle", f"{tick:,.8g}")
    for tick in up.ticks:
        yield f'<path class="grid" d="M{LEFT} {up.place(tick)}H{RIGHT}"/>'
        yield _text(LEFT - 8, up.place(tick) + 4, "end", f"{tick:,.8g}")
    yield _text((LEFT + RIGHT) / 2, HEIGHT - 8, "middle", "throughput (successful replies a second)")
    title = "latency (ms, logarithmic)" if up.logarithmic else "latency (ms)"
    yield _text(-(TOP + BOTTOM) / 2, 14, "middle", title, 'transform="rotate(-90)"')


def _legend(kind: str) -> Iterator[str]:
    for index, name in enumerate(SERIES):
        x = LEFT + 90 * index
        yield f'<g class="{name}"><polyline points="{x},12 {x + 30},12"/></g>'
        yield _text(x + 36, 16, "start", name)
    yield _text(RIGHT, 16, "end", f"points are labelled with their {kind}; hollow ones had too few requests")


def _curves(steps: Sequence[Step], across: Axis, up: Axis) -> Iterator[str]:
    for name in SERIES:
        points = [(across.place(step.throughput), up.place(step.latency_ms[name])) for step in steps]
        joined = " ".join(f"{x},{y}" for x, y in points)
        yield f'<g class="{name}"><polyline points="{joined}"/>'
        for step, (x, y) in zip(steps, points, strict=True):
            tip = f"{step.kind} {step.label}: {figure_of(step, 'throughput')} replies/s, "
            tip += f"{name} {figure_of(step, name)} ms"
            hollow = ' style="fill: transparent; stroke: currentColor; stroke-dasharray: none"' * (name in step.rough)
            yield f'<circle cx="{x}" cy="{y}" r="4"{hollow}><title>{tip}</title></circle>'
        yield "</g>"


def _labels(steps: Sequence[Step], across: Axis, up: Axis) -> Iterator[str]:
    placed: list[tuple[float, float]] = []
    for step in steps:
        x, y = across.place(step.throughput), up.place(step.latency_ms[SERIES[-1]])
        # A label that would cover another is left to its point's tooltip.
        if all(abs(x - other_x) > 9 * len(step.label) or abs(y - other_y) > 13 for other_x, other_y in placed):
            placed.append((x, y))
            yield _text(x, y - 9, "middle", step.label, 'class="level"')
