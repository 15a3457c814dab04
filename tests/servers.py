"""Real `bytemill serve` processes on loopback, for tests."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.children import children
from tests.forked import ForkedCommand


def eventually(condition, seconds=30):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


class Server:
    """A server that keeps its log, its cache and (unless given one) its repository in `folder`.

    With `fork` it starts in a fraction of the time, but its libraries were imported under other variables, and it
    shares their memory.
    """

    def __init__(self, folder, *args, repository=None, env=None, wait=True, fork=False):
        self.repository = repository or folder / "models"
        self.cache = folder / "cache"
        self.log_path = folder / "server.log"
        if repository is None:
            self.repository.mkdir()
        words = ["serve", self.repository, "--port", 0, "--cache-dir", self.cache, *args]
        arguments, environment = list(map(str, words)), os.environ | {"TMPDIR": str(folder)} | (env or {})
        with self.log_path.open("wb") as log:
            if fork:
                self.process = ForkedCommand(arguments, environment, self.log_path)
            else:
                command = [sys.executable, "-m", "bytemill", *arguments]
                self.process = subprocess.Popen(
                    command, env=environment, stdout=log, stderr=log, start_new_session=True
                )
        try:
            self.port = int(eventually(self._announced_port, seconds=60))
            self.url = f"http://127.0.0.1:{self.port}"
            self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)
            if wait:
                eventually(lambda: self.http.get("/v2/health/ready").is_success)
        except BaseException:
            self.kill()
            raise

    def _announced_port(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log()}"
        found = re.search(r"http://[\w.]+:(\d+)\D", self.log())
        return found and found[1]

    def log(self):
        """Everything that the server has printed."""
        return self.log_path.read_text()

    def memory(self, field):
        """A field of the process's status, such as `VmRSS`, in bytes."""
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def workers(self):
        """The ids of its worker processes, if it has several."""
        return children(self.process.pid)

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(40)

    def kill(self):
        """End the server and its workers at once."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
