"""Bytemill as a FastAPI app, for another server to run or another app to mount."""

import atexit
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bytemill.server.start import open_repository, scratch_folder
from bytemill.serving.engine import Engine
from bytemill.serving.service import Service
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry.ledger import Ledger
from bytemill.serving.telemetry.trace_settings import ignore_unknown_values

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_app(repository: str | os.PathLike[str], **options: Any) -> "FastAPI":
    """One worker that serves `repository`. `options` are the fields of `Settings`; no variable is read.

    The app cannot tell which addresses its server listens on, so changing models always takes an `admin_token`.
    """
    settings = Settings(repository=Path(repository).absolute(), **{"workers": 1, **options})
    settings.repository.stat()  # a mistyped path is an error now, and not an empty index later
    ignore_unknown_values()
    from bytemill.http import app  # only now, because it imports FastAPI

    scratch = scratch_folder()
    atexit.register(scratch.cleanup)
    engine = Engine(settings, open_repository(settings, Path(scratch.name)), Ledger(1))
    return app.create_app(Service(engine, local=False))
