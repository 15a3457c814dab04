"""A report as rows of text, shared by the terminal and the HTML page. The first row is the heading."""

from bytemill.loadtest.results import PERCENTILES, Report, Step

Rows = list[list[str]]


def figure(value: float) -> str:
    """About three significant digits, never in scientific notation."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def figure_of(step: Step, name: str) -> str:
    """The throughput or a percentile, with ~ before one that rests on too few requests."""
    value = step.throughput if name == "throughput" else step.latency_ms.get(name)
    return "-" if value is None else "~" * (name in step.rough) + figure(value)


def step_rows(report: Report) -> Rows:
    """Throughput and latency, a row for each level."""
    heading = [report.steps[0].kind, "requests", "replies/s", *(f"{name} ms" for name in PERCENTILES)]
    return [[*heading, "errors", "processes", "client cores"]] + [
        [
            step.label,
            f"{step.requests:,}",
            *(figure_of(step, name) for name in ("throughput", *PERCENTILES)),
            f"{sum(step.errors.values()):,}",
            f"{step.processes}",
            f"{step.client_cores:.2f}",
        ]
        for step in report.steps
    ]


def split_rows(report: Report) -> Rows:
    """Where the mean latency went, a row for each level; not even a heading if the server does not say."""
    steps = [step for step in report.steps if step.mean_ms]
    rows = [[step.label, *map(figure, (sum(step.mean_ms.values()), *step.mean_ms.values()))] for step in steps]
    return [[steps[0].kind, "mean ms", *steps[0].mean_ms], *rows] if rows else []


def error_rows(report: Report) -> Rows:
    """A row for each cause of failure at each level; not even a heading if there was none."""
    rows = [
        [step.label, f"{count:,}", cause, step.error_messages[cause]]
        for step in report.steps
        for cause, count in step.errors.items()
    ]
    return [[report.steps[0].kind, "errors", "cause", "first message"], *rows] if rows else []


def setup_rows(report: Report) -> Rows:
    """What was tested and how, as labels and values."""
    return [
        ["model", report.model],
        ["version", report.version or "not named by the server"],
        ["server", f"{report.server} at {report.url}"],
        *(["input", f"{name}: {description}"] for name, description in report.inputs.items()),
        ["request", f"{report.request_bytes:,} bytes, {report.encoding}"],
        ["each level", f"{report.window.duration:g} s, after a warm-up of {report.window.warmup:g} s"],
        ["started", report.started],
    ]
