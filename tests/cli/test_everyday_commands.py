import json

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.cli.main import COMMANDS
from bytemill.layers.to_onnx import to_model
from tests.command_line import one_line_error, run_command


@pytest.fixture(autouse=True)
def workplace(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BYTEMILL_URL", server.url)
    monkeypatch.chdir(tmp_path)


def save_factor(path, factor, **options):
    onnx.save(to_model(bytemill.GemmF16(np.full((1, 1024), factor, np.float32))), path, **options)


def succeeds(*arguments):
    code, out, err = run_command(*arguments)
    assert code == 0, err
    return out


def listed(name):
    return [line.split() for line in succeeds("ls").splitlines() if line.startswith(f"{name} ")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert f"Usage: bytemill {command} " in succeeds(command, "--help")


def test_push_infer_rollback_and_rm():
    np.save("a.npy", [[1.0]])
    save_factor("cli-gain.onnx", 2)
    save_factor("next.onnx", 3)
    assert succeeds("push", "cli-gain.onnx") == "cli-gain version 1 is being served\n"
    assert succeeds("push", "next.onnx", "--name", "cli-gain") == "cli-gain version 2 is being served\n"
    assert ["default" in " ".join(row) for row in listed("cli-gain")] == [False, True]
    assert "input   a  FP32  [-1, 1]" in succeeds("ls", "cli-gain")

    succeeds("infer", "cli-gain", "a.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.full((1, 1024), 3, np.float32), strict=True)
    assert "[[2. 2. 2. ..." in succeeds("infer", "cli-gain", "a.npy", "--version", 1)

    assert succeeds("rollback", "cli-gain") == "cli-gain version 1 is being served\n"
    assert ["default" in " ".join(row) for row in listed("cli-gain")] == [True, False]
    succeeds("rm", "cli-gain", "--version", 2)
    assert [row[1] for row in listed("cli-gain")] == ["1"]
    succeeds("rm", "cli-gain")
    assert "cli-gain" not in [entry["name"] for entry in json.loads(succeeds("ls", "--json"))]


def test_infer_with_several_inputs_and_top():
    np.savez("in.npz", x=[[1, 2, 9], [3, 8, 9]], offsets=[0, 2])
    succeeds("infer", "sentence_mean", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["y"].tolist() == [[2, 5, 9]]
    succeeds("infer", "sentence_mean", "in.npz", "--top", 2, "-o", "top.npy")
    assert [entry.split(b":")[1] for entry in np.load("top.npy").ravel()] == [b"2", b"1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("push absent.onnx", "there is no file or folder absent.onnx"),
        ("push .", "no file config.json"),
        ("push net(1).onnx", "--name net-1"),
        ("push m.onnx --name ..", "plain name"),
        ("push a.npy", "not an ONNX model"),
        ("push empty.onnx", "holds no graph"),
        ("push m.onnx --name stats", "'stats'"),
        ("rm absent", "absent"),
        ("rollback absent", "absent"),
        ("ls absent", "absent"),
        ("infer absent a.npy", "absent"),
        ("infer luma a.npy", "[1, 7]"),
        ("infer luma m.onnx", "not a whole .npy"),
        ("infer luma a.npy -o y.txt", "must end in .npy or .npz"),
        ("load absent", "absent"),
        ("load luma --batch 4 --shape a=2,3", "--batch 4 would change nothing"),
        ("load sentence_mean --batch 4 --shape offsets=4", "--batch 4 would change nothing"),
        ("load luma --html absent/report.html", "cannot write"),
    ],
)
def test_errors_are_one_line(tmp_path, arguments, cause):
    save_factor("m.onnx", 1)
    np.save("a.npy", np.ones((1, 7), np.float32))
    (tmp_path / "empty.onnx").touch()
    assert cause in one_line_error(*arguments.split())


@pytest.mark.parametrize("fault", ["missing", "cut short", "outside the folder"])
def test_push_refuses_bad_external_weights(tmp_path, fault):
    save_factor("m.onnx", 1, save_as_external_data=True, location="weights.data")
    weights, path = tmp_path / "weights.data", tmp_path / "m.onnx"
    if fault == "missing":
        weights.unlink()
    elif fault == "cut short":
        weights.write_bytes(weights.read_bytes()[:100])
    else:
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = "../weights.data"
        path = tmp_path / "inner/m.onnx"
        path.parent.mkdir()
        path.write_bytes(model.SerializeToString())
    assert "cannot inline the external weights" in one_line_error("push", path)
    assert listed("m") == []


def test_tokens_and_a_refusal_that_comes_before_the_upload_ends(start_server, monkeypatch):
    guarded = start_server("--admin-token", "secret", "--api-key", "key", "--max-model-size", "1MiB")
    monkeypatch.setenv("BYTEMILL_URL", guarded.url)
    bytemill.GemmF16(np.ones((2048, 4096), np.float16)).save("large.onnx")
    save_factor("small.onnx", 1)
    assert "HTTP 401" in one_line_error("push", "large.onnx")
    assert "HTTP 413" in one_line_error("push", "large.onnx", "--token", "secret")
    assert "no models" in run_command("ls", "--token", "key").err
    monkeypatch.setenv("BYTEMILL_ADMIN_TOKEN", "secret\n")  # as read from a file
    succeeds("push", "small.onnx")
    succeeds("load", "small", "--token", "key", "-d", "0.2", "--warmup", 0, "--processes", 1, "--max-error-rate", 0)
