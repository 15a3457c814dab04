"""Runs `bytemill` in a fork of a process that has done a server's imports, which are most of its start-up."""

import multiprocessing
import os
import signal
import subprocess
import tempfile

_CONTEXT = multiprocessing.get_context("forkserver")
# Only what every server imports, so that a test can still tell which libraries one has loaded.
_CONTEXT.set_forkserver_preload(["bytemill.cli.serve", "bytemill.server.worker", "bytemill.runtime.compiling"])


class ForkedCommand:
    """As a `subprocess.Popen` in a session of its own, with all its output going to the file `log`."""

    def __init__(self, arguments, environment, log):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, environment, log), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("bytemill", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, environment, log):
    from bytemill.cli.main import main

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    main(arguments)
