"""`bytemill serve`: its flags, and the layouts that it takes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from bytemill.cli.main import main
from bytemill.errors import InvalidArgument
from bytemill.server.asgi import create_app
from bytemill.serving.settings import Settings
from tests.http.calls import factor_of, index_of, metric, onnx_times, place, refused, slow_layer, times
from tests.servers import eventually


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


def test_a_given_model_that_can_never_answer_keeps_the_server_unready(start_server, tmp_path):
    server = start_server("--memory-budget", "16KiB", repository=place(tmp_path, slow_layer()), wait=False)
    eventually(lambda: "not ready until this model loads" in server.log())
    refused(server.http.get("/v2/health/ready"), 503, "cannot answer")
    assert "raise --memory-budget" in server.log()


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
    monkeypatch.setattr("bytemill.serving.telemetry.logs.configure", lambda as_json: None)
    monkeypatch.setattr("bytemill.cli.serve.run_server", lambda *_: pytest.fail("it started"))
    with pytest.raises(SystemExit) as stopped:
        main(["serve", *arguments])
    assert stopped.value.code != 0
    assert word in capsys.readouterr().err


def test_values_as_people_type_them():
    sizes = {"512MiB": 2**29, "512Mi": 2**29, " 2 gib ": 2**31, "1.5GB": 1.5e9, "64m": 64e6, "100": 100, "7B": 7}
    assert {text: Settings(cache_size=text).cache_size for text in sizes} == sizes
    settings = Settings(port="tcp://10.0.0.1:80", grpc_port="tcp://10.0.0.1:81", pin=["a, b", "c"], preload="resnet")
    assert (settings.port, settings.grpc_port) == (8000, None)
    assert (settings.pin, settings.preload) == (("a", "b", "c"), ("resnet",))
    settings = Settings(admin_token="secret\n", stall_timeout="500ms", drain_delay=1e-5, memory_budget=1.5e9)
    assert (settings.admin_token, "secret" in repr(settings)) == ("secret", False)
    assert (settings.stall_timeout, settings.drain_delay, settings.memory_budget) == (0.5, 1e-5, 1_500_000_000)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("admin_token", ["", " \n", "sécret", 1]),
        ("api_key", ["", "sécret"]),
        ("memory_budget", [0, -1, None, True, "0", "-1MiB", "MiB", "1 iB", "1e99", "9" * 400]),
        ("max_queue", [0, 1.5, "many"]),
        ("max_request_work", [0, float("nan")]),
        ("stall_timeout", [0, -1, float("nan"), "soon"]),
        ("workers", [0, 257]),
        ("host", [""]),
        ("model_name", ["", "../a"]),
        ("preload", ["../a", [1], 1]),
        ("cors_origin", ["app.example"]),
        ("admin_tokn", ["sécret"]),
    ],
)
def test_create_app_refuses_what_the_flags_refuse(tmp_path, name, values):
    for value in values:
        with pytest.raises(InvalidArgument, match=f"^{name}: ") as refusal:
            create_app(tmp_path, **{name: value})
        assert "sécret" not in str(refusal.value)


def test_a_flag_beats_a_variable_and_a_bad_variable_is_named(capsys, tmp_path, monkeypatch):
    def started(settings, announce):
        sys.exit(f"{settings.max_queue} {settings.pin} {settings.access_log} {settings.examples}")

    monkeypatch.setattr("bytemill.serving.telemetry.logs.configure", lambda as_json: None)
    monkeypatch.setattr("bytemill.cli.serve.run_server", started)
    for name, value in {"REPOSITORY": tmp_path, "MAX_QUEUE": "0", "PIN": "a b,c", "ACCESS_LOG": "1"}.items():
        monkeypatch.setenv(f"BYTEMILL_{name}", str(value))
    with pytest.raises(SystemExit, match=re.escape("7 ('a', 'b', 'c') True False")):
        main(["serve", "--max-queue", "7"])
    with pytest.raises(SystemExit):
        main(["serve"])
    assert "BYTEMILL_MAX_QUEUE: must be greater than or equal to 1" in capsys.readouterr().err


def test_every_flag_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    flags = {f"--{name.replace('_', '-')}" for name in Settings.model_fields} - {"--repository", "--sources"}
    assert set(re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE)) == flags
