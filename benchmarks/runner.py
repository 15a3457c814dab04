"""Run parts, print their tables as they finish, and save the report."""

import importlib.metadata
import importlib.util
from collections.abc import Sequence

from bytemill.layers import machine

from .parts import Part
from .report import Table, summarize
from .settings import PEERS, Settings


def conditions(settings: Settings) -> str:
    threads = f"{settings.threads} thread{'s' if settings.threads > 1 else ''}"
    return f"{machine.cpu_name()}, {machine.isa()}, {threads}"


def versions(settings: Settings) -> str:
    packages = dict.fromkeys(["bytemill", *(PEERS[name].package for name in settings.peers)])
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)


def run_parts(parts: Sequence[Part], settings: Settings) -> None:
    settings.output.mkdir(parents=True, exist_ok=True)
    heading = f"{conditions(settings)}. {versions(settings)}.\n"
    print(heading, flush=True)
    tables: list[Table] = []
    for table in (table for part in parts for table in part(settings) if table.rows):
        print(table.markdown(), flush=True)
        tables.append(table)
    if not tables:
        raise SystemExit(f"No row's name matches {settings.rows.pattern!r}")

    if races := [table for table in tables if table.ratios]:
        tables.insert(0, summarize(races))
        print(tables[0].markdown())
        save_chart(races, settings)
    report = settings.output / "report.md"
    report.write_text("\n".join([heading, *(table.markdown() for table in tables)]), "utf-8")
    print(f"Wrote {report}")


def save_chart(races: Sequence[Table], settings: Settings) -> None:
    if not importlib.util.find_spec("matplotlib"):
        print("No chart: it needs matplotlib, which `make bench` installs")
        return
    from .chart import draw

    path = settings.output / "chart.svg"
    draw(races, conditions(settings), path)
    print(f"Wrote {path}")
