import subprocess
import sys

import bytemill
from bytemill.cli.main import COMMANDS
from tests.command_line import run_command


def test_help_lists_every_command_and_imports_none():
    command = [sys.executable, "-X", "importtime", "-m", "bytemill", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    assert not {"fastapi", "onnx", "httpx"} & set(done.stderr.split())


def test_info():
    code, out, _ = run_command("info")
    facts = {line[:17].strip(): line[17:] for line in out.splitlines()}
    assert (code, facts["instruction set"]) == (0, bytemill.isa())
    assert facts["available"].split(", ") == bytemill.available_isas()
    assert int(facts["threads"]) >= 1
    assert run_command("--version").out == f"bytemill {facts['version']}\n"
