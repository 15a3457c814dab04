"""A report as one HTML file that needs no script, font or network."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from bytemill.loadtest import tables
from bytemill.loadtest.chart import latency_chart
from bytemill.loadtest.results import Report

Notices = list[tuple[str, str]]
"""Each one's class in the style sheet, and its text."""


def render_page(report: Report) -> str:
    """The page. Whatever came from the user or the server is escaped."""
    split, errors = tables.split_rows(report), tables.error_rows(report)
    return Template(files("bytemill.loadtest").joinpath("page.html").read_text(encoding="utf-8")).substitute(
        model=escape(report.model),
        summary=escape(_summary(report)),
        verdict=_notices(_verdict(report)),
        details=_notices(_details(report)),
        chart=latency_chart(report.steps),
        steps=_table(tables.step_rows(report)),
        split=_table(split) if split else "<tr><td>The server did not say.</td></tr>",
        errors=_table(errors) if errors else "<tr><td>No request failed.</td></tr>",
        setup="\n".join(_row("td", row) for row in tables.setup_rows(report)),
    )


def _summary(report: Report) -> str:
    best = max(report.steps, key=lambda step: step.throughput)
    if not best.latency_ms:
        return "No request succeeded."
    throughput, p50, p99 = (tables.figure_of(best, name) for name in ("throughput", "p50", "p99"))
    failing = f" There, {100 * best.error_rate:.3g}% of requests failed." if best.error_rate else ""
    return (
        f"At most {throughput} replies a second, at {best.kind} {best.label}, "
        f"with a p50 of {p50} ms and a p99 of {p99} ms.{failing}"
    )


def _verdict(report: Report) -> Notices:
    """Only counts, so that a sweep into overload does not push the chart off the screen."""
    notices = []
    if failed := sum(bool(report.thresholds.missed(step)) for step in report.steps):
        notices.append(("failed", f"{failed} of {len(report.steps)} levels. The reasons are below the table"))
    elif report.thresholds.latency_ms or report.thresholds.error_rate is not None:
        notices.append(("passed", "every level met the thresholds"))
    if overloaded := sum(step.overloaded for step in report.steps):
        notices.append(("warning", f"the server could not keep up with {overloaded} of {len(report.steps)} levels"))
    if doubted := sum(bool(step.warnings) and not step.overloaded for step in report.steps):
        notices.append(("warning", f"the client may have skewed {doubted} of {len(report.steps)} levels. See below"))
    if short := sum(bool(report.thresholds.doubts(step)) for step in report.steps):
        notices.append(("warning", f"{short} of {len(report.steps)} levels had too few requests to be sure. See below"))
    return notices


def _details(report: Report) -> Notices:
    return [("failed", text) for text in report.failures()] + [("warning", text) for text in report.warnings()]


def _notices(notices: Notices) -> str:
    return "\n".join(f'<p class="notice {kind}"><b>{kind.title()}:</b> {escape(text)}.</p>' for kind, text in notices)


def _table(rows: tables.Rows) -> str:
    return "\n".join([_row("th", rows[0]), *(_row("td", row) for row in rows[1:])])


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
