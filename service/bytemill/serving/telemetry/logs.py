"""Structured logs: one line an event, as JSON or as `key=value` text, with the request's id."""

import json
import logging
import os
import queue
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_WAITING_LINES = 4096
_logger = logging.getLogger("bytemill")


def info(event: str, **fields: object) -> None:
    """Log something that an operator may want to know."""
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    """Log something that an operator may have to act on."""
    _logger.warning(event, extra={"fields": fields})


def fault(event: str, error: BaseException, **fields: object) -> None:
    """Log a bug, with its traceback."""
    _logger.error(event, exc_info=error, extra={"fields": fields})


def configure(as_json: bool) -> None:
    """Send our events, and other libraries' warnings, to standard error."""
    handler = _Handler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def flush() -> None:
    """Give the lines still waiting a moment to be written, before the process ends."""
    for handler in logging.getLogger().handlers:
        handler.flush()


class _Handler(logging.Handler):
    """Writes on a thread of its own and drops what backs up, so that a stuck log collector stops no request."""

    _pid = 0

    def emit(self, record: logging.LogRecord) -> None:
        if self._pid != os.getpid():  # threads do not survive a fork
            self._pid = os.getpid()
            self._lines: queue.Queue[str] = queue.Queue(_WAITING_LINES)
            threading.Thread(target=self._write, name="log", daemon=True).start()
        with suppress(queue.Full):
            self._lines.put_nowait(self.format(record))

    def flush(self) -> None:
        deadline = time.monotonic() + 1
        while self._pid == os.getpid() and self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError):
                os.write(2, f"{line}\n".encode(errors="backslashreplace"))
            self._lines.task_done()


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, event = record.levelname.lower(), record.getMessage()
        fields: dict[str, Any] = {"request_id": request_id.get(), **getattr(record, "fields", {})}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        fields = {key: value for key, value in fields.items() if value is not None}
        if self._as_json:
            return json.dumps(
                {"time": when, "level": level, "event": event, "pid": record.process} | fields, default=str
            )
        # Values are quoted, so a client's text cannot start a line or move the terminal's cursor.
        pairs = (f"{key}={json.dumps(value, default=str)}" for key, value in fields.items())
        return " ".join((when, level.upper(), event, *pairs))
