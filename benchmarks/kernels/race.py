"""Check the contenders of a suite, time them in turn and tabulate the result."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..peers import contenders_for
from ..report import Table, figure, with_progress
from ..settings import Settings
from ..timing import Contender, interleave
from .cases import Case
from .peak import peak_for

OURS = "bytemill"
INEXACT = "†"
Lineup = Callable[[Case, Settings], Mapping[str, Contender]]


def everyone(case: Case, settings: Settings) -> dict[str, Contender]:
    return {OURS: case.contender(), **contenders_for(case, settings)}


def wrong_peers(case: Case, contenders: Mapping[str, Contender]) -> set[str]:
    """Name the peers whose result is wrong. A wrong result of Bytemill's ends the run."""
    if not case.is_right(contenders[OURS].result()):
        raise SystemExit(f"Bytemill's result is wrong for {case.name}")
    return {name for name, peer in contenders.items() if not case.is_close(peer.result())}


def speed_ratio(seconds: Mapping[str, float]) -> float | None:
    """The fastest peer's time over Bytemill's, or None if it ran alone."""
    peers = [time for name, time in seconds.items() if name != OURS]
    return min(peers) / seconds[OURS] if peers else None


def race_case(table: Table, case: Case, settings: Settings, lineup: Lineup, turn_seconds: float) -> float | None:
    """Add the case's row, and return the peak rate measured beside it, if there is one."""
    contenders = lineup(case, settings)
    wrong = wrong_peers(case, contenders)
    peak = peak_for(case.unit)
    pacer = {"peak": peak.contender} if peak else {}
    seconds = interleave({**contenders, **pacer}, settings, turn_seconds)

    cells = {"Row": case.name, "µs": figure(seconds[OURS] * 1e6)}
    limit = peak.operations / seconds.pop("peak") * settings.threads if peak else None
    if limit:
        cells["Of peak"] = f"{case.work / seconds[OURS] / limit:.0%}"
    for name, time in seconds.items():
        cells[name] = figure(case.work / time / 1e9) + INEXACT * (name in wrong)
    table.add(cells, speed_ratio(seconds))
    return limit


def race_suite(
    title: str,
    cases: Sequence[Case],
    settings: Settings,
    *,
    lineup: Lineup = everyone,
    turn_seconds: float = 0.01,
) -> Table:
    table = Table(title, f"Bytemill's time for a call, then rates in {cases[0].unit}.")
    wanted = [case for case in cases if settings.wants(case.name)]
    # Each case is copied, so that its tensors are freed before the next row.
    peaks = [race_case(table, replace(case), settings, lineup, turn_seconds) for case in with_progress(wanted, title)]
    if any(peaks):
        table.note += f" The measured peak is {figure(statistics.median(filter(None, peaks)) / 1e9)}."
    if any(cell.endswith(INEXACT) for row in table.rows for cell in row.values()):
        table.note += f" {INEXACT} marks a peer whose result is off by more than rounding; its time still counts."
    return table
