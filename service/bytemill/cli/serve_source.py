"""Gets a Hugging Face model ready before `bytemill serve` starts to listen."""

import signal
import sys

from bytemill.cli.progress import shown_progress
from bytemill.conversion.child import call_in_child
from bytemill.conversion.loading import prepare
from bytemill.conversion.sources.names import parse_hub_name
from bytemill.serving.repository.hugging_face import settings_file
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry import logs


def with_model_prepared(settings: Settings) -> Settings:
    """If the repository is one Hugging Face model, put it in the cache, and name its folder as the repository.

    So the server itself never sees an `hf://` name, and cannot download. A child does the work, to keep it small.
    """
    source = settings.repository
    if not parse_hub_name(source) and not settings_file(source):
        return settings
    former = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a container's first process would ignore it
    try:
        with shown_progress(logs.info) as progress:
            arguments = source, settings.cache_dir, settings.cache_size
            folder, report = call_in_child(prepare, *arguments, progress=progress, threads=settings.threads)
    finally:
        signal.signal(signal.SIGTERM, former)
        logs.flush()
    if report:
        logs.info("converted", result="; ".join(report.lines()))
    return settings.model_copy(update={"repository": folder})
