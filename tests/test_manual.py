"""The manual's commands are run as written.

`sh` and `python` blocks run in order, in an empty folder, with ports of our own for 8000 and 8001. A `text` block that
directly follows one must appear in its output, line by line; `...` stands for anything.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from tests.ports import reserved_port
from tests.programs import find_program
from tests.servers import eventually

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
SERVES = re.compile(r"make run\b|bytemill serve\b")
# Installing is checked by `make check-package` and containers by `make image`. The other targets include this test.
CHECKED_ELSEWHERE = re.compile(
    r"git clone|cd |python3 -m venv|(\.|source) \S+/activate|pip install|docker |make (?!run\b)"
)


def commands_in(script):
    """Each whole command, however many lines it takes."""
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        complaints = subprocess.run(["bash", "-n"], input=command, text=True, capture_output=True).stderr
        if not complaints and not line.endswith("\\\n"):
            yield command.strip()
            command = ""
    assert not command


class Reader:
    """Someone who follows a page, with one terminal for the server and one for the rest."""

    def __init__(self, folder, port, grpc_port=None):
        self.folder, self.port, self.grpc_port, self.server = folder, port, grpc_port, None
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "MAKEFLAGS": "",  # or `make run` would inherit the arguments of `make test ARGS=...`
            "ARGS": "",
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "BYTEMILL_PORT": str(self.port),
            "BYTEMILL_URL": f"http://127.0.0.1:{self.port}",
        }

    def follow(self, language, code):
        """What a block prints."""
        code = re.sub(r"\b800[01]\b", lambda port: str(self.port if port[0] == "8000" else self.grpc_port), code)
        if language == "python":
            assert not re.search(r'Client\((?!")', code), "name the URL, so that the port can be replaced"
            return self.run(sys.executable, "-c", code)
        printed = ""
        for command in commands_in(code):
            if SERVES.match(command):
                self.serve(command)
            elif not CHECKED_ELSEWHERE.match(command):
                printed += self.run("bash", "-o", "pipefail", "-c", command)
        assert '{"error"' not in printed  # curl exits with 0 on a refusal
        return printed

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
        return done.stdout

    def serve(self, command):
        self.close()
        folder = ROOT if command.startswith("make") else self.folder
        self.server = subprocess.Popen(["bash", "-c", command], cwd=folder, env=self.env, start_new_session=True)
        eventually(self.is_ready, seconds=60)

    def is_ready(self):
        assert self.server.poll() is None, "the server exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.env['BYTEMILL_URL']}/v2/health/ready", verify=False, trust_env=False).is_success

    def close(self):
        if self.server and self.server.poll() is None:
            os.killpg(self.server.pid, signal.SIGKILL)
            self.server.wait()


def follow_page(page, folder, downloads=False):
    """Runs the page's blocks that download a model, or else all the others."""
    find_program("curl")
    with reserved_port() as port, reserved_port() as grpc_port, closing(Reader(folder, port, grpc_port)) as reader:
        for language, code, expected in BLOCK.findall((ROOT / page).read_text()):
            if ("hf://" in code) == downloads:
                pieces = re.split(r"\n|\.\.\.", expected)
                printed = reader.follow(language, code)
                assert re.search(".*".join(map(re.escape, filter(None, pieces))), printed, re.DOTALL), printed
        assert reader.server, "the page never starts a server"


@pytest.mark.parametrize(
    "page", ["README.md", "docs/quick-start.md", "docs/client.md", "docs/grpc.md", "docs/http-api.md"]
)
def test_the_commands_run(page, tmp_path):
    follow_page(page, tmp_path)
