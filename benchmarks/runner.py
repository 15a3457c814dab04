"""Run parts, print their tables as they finish, and save the report."""

import multiprocessing
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from .conditions import describe
from .parts import Part
from .report import Table, summarize
from .settings import Settings


def send_tables(part: Part, settings: Settings, sender: Connection) -> None:
    for table in part(settings):
        if table.rows:
            sender.send(table)


def tables_of(part: Part, settings: Settings) -> Iterator[Table]:
    """In a process of its own, so that a peer's crash ends only this part, and no part inherits another's heap."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=send_tables, args=(part, settings, sender))
    with sender:
        process.start()
    with receiver, suppress(EOFError):
        while True:
            yield receiver.recv()
    process.join()
    if process.exitcode:
        raise ChildProcessError(f"failed with status {process.exitcode}")


def run_parts(parts: Mapping[str, Part], settings: Settings) -> None:
    settings.output.mkdir(parents=True, exist_ok=True)
    heading, path = describe(settings), settings.output / "report.md"
    print(heading, flush=True)
    tables: list[Table] = []
    failures: list[str] = []
    for name, part in parts.items():
        start = time.monotonic()
        try:
            for table in tables_of(part, settings):
                print(table.markdown(), flush=True)
                tables.append(table)
        except ChildProcessError as error:
            failures.append(f"- The part {name} {error}\n")
        print(f"{name} took {time.monotonic() - start:.0f} s\n", file=sys.stderr)
        if tables:  # after each part, so that Ctrl-C keeps what was measured
            path.write_text(report(heading + "".join(failures), tables), "utf-8")
    if (summary := summarize(tables)).rows:
        print(summary.markdown())
    if tables:
        print(f"Wrote {path}")
    if failures or not tables:
        raise SystemExit("".join(failures) or f"Nothing was measured. --rows was {settings.rows.pattern!r}")


def report(heading: str, tables: Sequence[Table]) -> str:
    return "\n".join([heading, *(table.markdown() for table in (summarize(tables), *tables) if table.rows)])
