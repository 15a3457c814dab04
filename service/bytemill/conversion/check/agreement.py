"""The accuracy check of every conversion, and the mending of an int8 model that falls short.

Its results choose what goes into the file, so they must be the same on every CPU: all sums here are exact.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bytemill.conversion.building.draft import Draft
from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.building.staged_draft import StagedDraft, Tolerance
from bytemill.conversion.check.comparison import Contender, Run, compare_runs
from bytemill.conversion.check.sample_sets import SampleSet
from bytemill.conversion.report import Agreement, Report
from bytemill.errors import InvalidArgument

# Blaming runs the rest of the network once for each matrix, so it uses only a few of the worst texts.
_BLAME_TOKENS, _BLAME_TEXT_TOKENS = 128, 32


def checked(draft: Draft, chunks: Chunks, report: Report) -> tuple[Chunks, Report]:
    """Compare a narrowed model with its source. Gives the file, written again if need be, and the whole report."""
    samples = draft.samples()
    exact, runs = draft.runs(samples, draft.precision), draft.runs(samples, report.precision)
    if isinstance(draft, StagedDraft) and (tolerance := draft.tolerance):
        exact = list(exact)
        first = final = _measure(list(runs), exact, tolerance)
        if report.precision == "int8" and first.excess > 1:
            in_int16, final = _mend(draft, samples, exact, first, tolerance)
            chunks = draft.write("int8", in_int16)
            report = replace(
                report, in_int16=in_int16, int8_agreement=first.agreement, file_bytes=sum(map(len, chunks))
            )
        runs, report = final.runs, replace(report, agreement=final.agreement, matrix_count=len(draft.matrices))
    contenders = Contender(draft.precision, draft.source_bytes), Contender(report.precision, report.file_bytes)
    try:
        comparison = compare_runs(*contenders, zip(exact, runs, strict=True), samples.noun, samples.are_real)
    except InvalidArgument:
        if samples.are_real:
            raise
        return chunks, replace(
            report, notes=(*report.notes, "not compared: made-up inputs do not suit it; give --samples")
        )
    return chunks, replace(report, comparison=comparison)


class _Measurement(NamedTuple):
    """`excess` is the factor by which the squared error must shrink. At most 1 is good enough."""

    agreement: Agreement
    errors: list[float]
    excess: float
    runs: list[Run]


def _measure(runs: list[Run], exact: Sequence[Run], tolerance: Tolerance) -> _Measurement:
    errors = [_error(run, wanted, tolerance.by_cosine) for run, wanted in zip(runs, exact, strict=True)]
    mean, worst = math.fsum(errors) / len(errors), max(errors)
    excess = max(mean / tolerance.mean, worst / tolerance.worst)
    if tolerance.by_cosine:  # 1 - cosine is already a square of the vectors' difference
        return _Measurement(Agreement("cosine", 1 - mean, 1 - worst, len(errors)), errors, excess, runs)
    return _Measurement(Agreement("logit", mean, worst, len(errors)), errors, excess * excess, runs)


def _error(run: Run, exact: Run, by_cosine: bool) -> float:
    found, wanted = (next(iter(one.outputs.values())).astype(np.float64).ravel() for one in (run, exact))
    if not np.isfinite(found).all():
        return math.inf
    if not by_cosine:
        return math.fsum(abs(found - wanted)) / max(len(found), 1)  # a tagger has no row for a text of no tokens
    lengths = math.sqrt(math.fsum(found * found) * math.fsum(wanted * wanted))
    return max(1 - math.fsum(found * wanted) / lengths, 0) if lengths else float(found.any() or wanted.any())


def _mend(
    draft: StagedDraft, samples: SampleSet, exact: list[Run], first: _Measurement, tolerance: Tolerance
) -> tuple[tuple[str, ...], _Measurement]:
    """The matrices to keep in int16 for the agreement to be good enough, and the agreement with them.

    Those with the most error for their size go first, since their size is what they cost in speed.
    """
    worst = _worst_samples(samples, first.errors)
    few, truth = (
        samples._replace(samples=[samples.samples[index] for index in worst]),
        [exact[index] for index in worst],
    )
    # For each matrix, the squared error at the output when it alone is int8. These roughly add up.
    blame = {
        name: math.fsum(
            error * (1 if tolerance.by_cosine else error) for error in _measure(runs, truth, tolerance).errors
        )
        for name, runs in draft.runs_with_each_in_int8(few).items()
    }
    waiting = sorted(blame, key=lambda name: -blame[name] / draft.matrices[name])
    chosen: list[str] = []
    measurement, margin = first, 0.95
    while measurement.excess > 1 and waiting:
        goal = margin * math.fsum(map(blame.__getitem__, waiting)) / measurement.excess
        chosen.append(waiting.pop(0))
        while waiting and not math.fsum(map(blame.__getitem__, waiting)) < goal:
            chosen.append(waiting.pop(0))
        measurement = _measure(draft.runs(samples, "int8", chosen), exact, tolerance)
        margin *= margin * 0.9  # each guess that falls short makes the next one bolder
    return tuple(chosen), measurement


def _worst_samples(samples: SampleSet, errors: list[float]) -> list[int]:
    feeds: list[Any] = [sample.content for sample in samples.samples]
    lengths = [max(map(len, one.values())) for one in feeds]
    longest = max(_BLAME_TEXT_TOKENS, sorted(lengths)[len(lengths) // 2])
    chosen: list[int] = []
    for index in sorted(range(len(errors)), key=lambda index: -errors[index]):
        if lengths[index] <= longest and sum(lengths[other] for other in chosen) < _BLAME_TOKENS:
            chosen.append(index)
    return chosen
