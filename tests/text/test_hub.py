"""`hf://` sources, against a hub on loopback. huggingface_hub reads its variables once, so each case is a process."""

import os
import subprocess
import sys

import pytest

import bytemill
from bytemill.conversion.sources.names import default_name, parse_hub_name
from tests.text.tiny import copy_of, edit_json, outputs, tiny_model


def convert(hub, source, path, **env):
    command = [sys.executable, "-m", "bytemill", "convert", source, path, "--precision", "float32"]
    return subprocess.run(command, env=os.environ | hub.env | env, capture_output=True, text=True)


def failure(hub, source, tmp_path, **env):
    result = convert(hub, source, tmp_path / "out.onnx", **env)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("source", "repository", "revision", "name"),
    [
        ("hf://a/b-1.5", "a/b-1.5", None, "b-1.5"),
        (" hf://a/b/", "a/b", None, "b"),
        ("hf:/a/b@refs/pr/1", "a/b", "refs/pr/1", "b"),  # as pathlib spells it
        ("hf://bert-base-uncased", "bert-base-uncased", None, "bert-base-uncased"),
    ],
)
def test_a_hub_name_is_parsed(source, repository, revision, name):
    assert (*parse_hub_name(source), default_name(source)) == (repository, revision, name)


@pytest.mark.parametrize("source", ["hf://", "hf://a/b/c", "hf://../b", "hf://a/b@", "hf://a/b@x/../y", "hf://a/b c"])
def test_a_malformed_hub_name_is_refused(source):
    with pytest.raises(bytemill.InvalidArgument, match="must be hf://owner/name"):
        bytemill.load(source)


def test_only_the_needed_files_are_downloaded_and_then_no_hub_is_needed(hub, tmp_path):
    folder = hub.models["an/embedder"]
    needed = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    for name in ("pytorch_model.bin", "model.onnx", "modeling.py", "vocab.txt", "README.md"):
        (folder / name).write_text(name)
    first = convert(hub, "hf://an/embedder@v1", tmp_path / "first.onnx")
    assert "downloading model.safetensors: 100%" in first.stderr
    assert hub.downloads() == needed
    model = bytemill.load(tmp_path / "first.onnx")
    assert model.description.source == "an/embedder"
    assert outputs(model).tobytes() == outputs(tiny_model("bert-embedder")).tobytes()

    hub.requests.clear()
    convert(hub, "hf://an/embedder@v1", tmp_path / "offline.onnx", HF_HUB_OFFLINE="1")
    assert not hub.requests
    hub.close()
    assert "using the cached copy" in convert(hub, "hf://an/embedder@v1", tmp_path / "unreachable.onnx").stderr
    assert len({path.read_bytes() for path in tmp_path.glob("*.onnx")}) == 1
    assert len(list(tmp_path.glob("*.onnx"))) == 3


def test_a_wrong_model_is_refused_before_its_weights_are_downloaded(hub, tmp_path):
    hub.models["a/reader"] = copy_of("roberta-masked", tmp_path)
    edit_json(hub.models["a/reader"] / "config.json", architectures=["RobertaForQuestionAnswering"])
    assert "RobertaForQuestionAnswering" in failure(hub, "hf://a/reader", tmp_path)
    assert hub.downloads() == {"config.json"}


def test_each_failure_to_download_is_one_line(hub, tmp_path):
    assert "cannot download hf://an/absent: there is no such model" in failure(hub, "hf://an/absent", tmp_path)
    assert "no revision 'v2'" in failure(hub, "hf://an/embedder@v2", tmp_path)
    assert "HF_HUB_OFFLINE is set" in failure(hub, "hf://an/embedder", tmp_path, HF_HUB_OFFLINE="1")
    hub.gated.add("an/embedder")
    assert "is gated" in failure(hub, "hf://an/embedder", tmp_path)
    hub.close()
    assert "cannot download hf://an/embedder: ConnectError" in failure(hub, "hf://an/embedder", tmp_path)


def test_the_copy_that_transformers_cached_does_not_pass_for_the_whole_model(hub, tmp_path):
    hub.models["a/plain"] = copy_of("roberta-masked", tmp_path)
    for name in hub.models:
        convert(hub, f"hf://{name}", tmp_path / "online.onnx").check_returncode()
    convert(hub, "hf://a/plain", tmp_path / "offline.onnx", HF_HUB_OFFLINE="1").check_returncode()
    (snapshot,) = hub.home.glob("hub/models--an--embedder/snapshots/*")
    for path in [*snapshot.glob("*sentence*"), *snapshot.glob("*/config.json"), snapshot / "modules.json"]:
        path.unlink()
    assert "no complete copy" in failure(hub, "hf://an/embedder", tmp_path, HF_HUB_OFFLINE="1")


def test_a_failed_download_leaves_the_former_commit_usable(hub, tmp_path):
    convert(hub, "hf://an/embedder", tmp_path / "first.onnx")
    edit_json(hub.models["an/embedder"] / "1_Pooling/config.json", pooling_mode="cls")
    hub.withheld.add("model.safetensors")
    assert "using the cached copy" in convert(hub, "hf://an/embedder", tmp_path / "second.onnx").stderr
    convert(hub, "hf://an/embedder", tmp_path / "third.onnx", HF_HUB_OFFLINE="1")
    assert len({(tmp_path / f"{name}.onnx").read_bytes() for name in ("first", "second", "third")}) == 1
