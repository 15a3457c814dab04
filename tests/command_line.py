"""Runs the `bytemill` command inside the test's own process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from bytemill.cli.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run_command(*arguments):
    """The exit code and the output. Any exception that a user would see as a traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def one_line_error(*arguments):
    """The message of a command that must fail with exactly one line."""
    code, out, err = run_command(*arguments)
    assert (code, out, err.count("\n")) == (1, "", 1), err
    assert err.startswith("error: ")
    return err
