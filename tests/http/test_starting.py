"""`bytemill serve`: its flags, and the layouts that it takes."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from bytemill.cli import serve_values
from bytemill.cli.main import main
from bytemill.cli.serve import serve
from tests.http.calls import factor_of, index_of, metric, onnx_times, place, refused, times


def test_one_file_is_served_under_its_own_name(start_server, tmp_path):
    (tmp_path / "My Net.int8.onnx").write_bytes(onnx_times(4))
    server = start_server(repository=tmp_path / "My Net.int8.onnx", env={"BYTEMILL_MEMORY_BUDGET": "1.5 GB"})
    assert factor_of(server, "My-Net.int8") == 4
    assert metric(server, "memory_budget_bytes") == 1.5e9
    for name in ("My-Net.int8", "another"):
        refused(server.http.put(f"/v2/repository/layers/{name}", json=times(1)), 403, "read-only")
    for action, state in [("unload", "UNAVAILABLE"), ("load", "READY")]:
        server.http.post(f"/v2/repository/models/My-Net.int8/{action}").raise_for_status()
        assert index_of(server, "My-Net.int8")["1"]["state"] == state
    assert [path.name for path in tmp_path.iterdir()] == ["My Net.int8.onnx"]


def test_as_kserve_starts_it(start_server, tmp_path):
    place(tmp_path / "volume/3", 3)
    (tmp_path / "models").symlink_to(tmp_path / "volume")
    flags = ("--model-name=first", "--preload=all", "--model-name", "iris", "--cache-dir", "/dev/null/none")
    server = start_server(*flags, repository=tmp_path / "models")
    assert (metric(server, "resident_models"), factor_of(server, "iris/versions/3")) == (1, 3)
    assert server.stop() == 0
    assert "packing in memory" in server.log()


def test_a_port_in_use_is_one_line(server, tmp_path):
    command = [sys.executable, "-m", "bytemill", "serve", tmp_path, "--port", str(server.port), "--workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert re.fullmatch(rf"error: cannot listen on 127.0.0.1 port {server.port}: .*in use.*\n", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["no/such/folder"], "no/such/folder"),
        ([".", "--memory-budget", "lots"], "512MiB"),
        ([".", "--port", "70000"], "65535"),
        ([".", "--workers", "0"], "--workers"),
        ([".", "--api-key", ""], "--api-key"),
        ([".", "--model-name", "a/b"], "a/b"),
        ([".", "--pin", "a,../b"], "../b"),
        ([".", "--stall-timeout", "0"], "--stall-timeout"),
    ],
)
def test_bad_arguments_are_named(arguments, word, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bytemill.serving.logs.configure", lambda as_json: None)
    monkeypatch.setattr("bytemill.cli.serve.run_server", lambda *_: pytest.fail("it started"))
    with pytest.raises(SystemExit) as stopped:
        main(["serve", *arguments])
    assert stopped.value.code != 0
    assert word in capsys.readouterr().err


def test_values_as_people_type_them():
    sizes = {"512MiB": 2**29, "512Mi": 2**29, " 2 gib ": 2**31, "1.5GB": 1.5e9, "64m": 64e6, "100": 100, "7B": 7}
    assert {text: serve_values.size(text) for text in sizes} == sizes
    for text in ("0", "-1MiB", "MiB", "1 iB", "1e99", "9" * 400):
        with pytest.raises(typer.BadParameter):
            serve_values.size(text)
    assert serve_values.port("tcp://10.0.0.1:80") == 8000
    assert serve_values.names(["a, b", "c"]) == ("a", "b", "c")


def test_every_flag_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    flags = {f"--{name.replace('_', '-')}" for name in inspect.signature(serve).parameters} - {"--repository"}
    assert set(re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE)) == flags
