"""Run parts, print their tables as they finish, and save the reports."""

import importlib.util
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .conditions import describe, headline
from .parts import Part
from .report import Table, summarize, worst_losses
from .settings import Settings


def tables_of(name: str, part: Part, settings: Settings) -> Iterator[Table]:
    start = time.monotonic()
    for table in part(settings):
        if table.rows:
            print(table.markdown(), flush=True)
            yield table
    print(f"{name} took {time.monotonic() - start:.0f} s\n", file=sys.stderr)


def run_parts(parts: Mapping[str, Part], settings: Settings) -> None:
    settings.output.mkdir(parents=True, exist_ok=True)
    heading = describe(settings)
    print(heading, flush=True)
    tables: list[Table] = []
    try:
        for name, part in parts.items():
            for table in tables_of(name, part, settings):
                tables.append(table)
    finally:  # a failure or Ctrl-C keeps what was measured before it
        if tables:
            save(heading, tables, settings)
    if not tables:
        raise SystemExit(f"Nothing was measured. --rows was {settings.rows.pattern!r}")


def save(heading: str, tables: Sequence[Table], settings: Settings) -> None:
    races = [table for table in tables if table.ratios]
    summary = summarize(races)
    if races:
        print(summary.markdown())
        save_chart(races, settings)
    losses = worst_losses([table for table in races if table.is_long])
    save_report(settings.output / "report.md", heading, [summary, *(t for t in tables if not t.is_long), losses])
    save_report(settings.output / "all-rows.md", heading, [summary, *tables])


def save_report(path: Path, heading: str, tables: Sequence[Table]) -> None:
    path.write_text("\n".join([heading, *(table.markdown() for table in tables if table.rows)]), "utf-8")
    print(f"Wrote {path}")


def save_chart(races: Sequence[Table], settings: Settings) -> None:
    if not importlib.util.find_spec("matplotlib"):
        print("No chart: it needs matplotlib, which `make bench` installs")
        return
    from .chart import draw

    path = settings.output / "chart.svg"
    draw(races, headline(settings), path)
    print(f"Wrote {path}")
