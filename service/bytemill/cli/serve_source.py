"""Gets a Hugging Face model ready before `bytemill serve` starts to listen."""

import signal
import sys
from pathlib import Path

from bytemill.cli.progress import shown_progress
from bytemill.conversion.child import call_in_child
from bytemill.conversion.loading import prepare
from bytemill.conversion.report import Report
from bytemill.serving import logs


def prepared_folder(source: Path, cache_dir: Path, cache_size: int, threads: int) -> Path:
    """The model's folder, once the model is in the cache. A child does the work, so the server stays small."""
    former = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a container's first process would ignore it
    try:
        with shown_progress(logs.info) as progress:
            outcome: tuple[Path, Report | None] = call_in_child(
                prepare, source, cache_dir, cache_size, progress=progress, threads=threads
            )
    finally:
        signal.signal(signal.SIGTERM, former)
    folder, report = outcome
    if report:
        logs.info("converted", result="; ".join(report.lines()))
    return folder
