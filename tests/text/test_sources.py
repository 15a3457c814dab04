"""Hugging Face models wherever a model file is taken: load, inspect, push, serve and a repository."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bytemill
from bytemill.conversion import loading
from bytemill.runtime import Cost
from bytemill.serving.repository.layout import read_version
from bytemill.serving.repository.purpose import purpose_of
from bytemill.serving.repository.triton_config import TritonConfig
from bytemill.serving.repository.version import Version
from bytemill.serving.scheduling.loading import load_version
from tests.command_line import run_command
from tests.http.calls import index_of, metric
from tests.servers import eventually
from tests.text.test_front_end import with_metadata
from tests.text.texts import PLAIN
from tests.text.tiny import TINY, copy_of, edit_json, outputs, tiny_model


def embed(server, name, version=""):
    request = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [len(PLAIN)], "data": PLAIN}]}
    reply = server.http.post(f"/v2/models/{name}{version and f'/versions/{version}'}/infer", json=request)
    assert reply.is_success, reply.text
    return np.array(reply.json()["outputs"][0]["data"], np.float32).tobytes()


def in_process(name, precision="int8"):
    (output,) = tiny_model(name, precision).run({"text": PLAIN}).values()
    return output.tobytes()


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path, monkeypatch):
    folder = copy_of("bert-embedder", tmp_path)
    first = bytemill.load(folder)
    assert outputs(first).tobytes() == outputs(tiny_model("bert-embedder", "int8")).tobytes()
    with monkeypatch.context() as patch:
        patch.setattr(loading, "_convert", None)
        (folder / "README.md").write_text("no part of the model")
        again = bytemill.load(str(folder))
    assert (first.from_cache, again.from_cache) == (False, True)
    assert outputs(again).tobytes() == outputs(first).tobytes()
    edit_json(folder / "1_Pooling/config.json", pooling_mode="cls")
    assert bytemill.load(folder).description.pooling == "cls"


def test_importing_bytemill_loads_no_text_library():
    heavy = "{'tokenizers', 'safetensors', 'huggingface_hub', 'pydantic'}"
    program = f"import bytemill, sys; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_inspect_takes_a_folder():
    code, out, _ = run_command("inspect", TINY / "bert-reranker", "--profile")
    assert code == 0
    for words in ("query", "score", "reranker, int8", "attention"):
        assert words in out


def test_push_takes_a_folder_and_a_broken_tokenizer_is_a_400(server):
    assert run_command("push", TINY / "distilbert-classifier", "--url", server.url).code == 0
    panics = {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}
    broken = with_metadata("bytemill.tokenizer", lambda old: old | panics)
    reply = server.http.put("/v2/repository/models/distilbert-classifier", content=broken)
    assert reply.status_code == 400
    assert "tokenizer" in reply.json()["error"]
    assert embed(server, "distilbert-classifier") == in_process("distilbert-classifier", "int16")


def test_a_hub_model_is_served_and_restarts_offline_without_converting(hub, start_server, tmp_path):
    arguments = ["--cache-dir", tmp_path / "cache"]
    server = start_server(*arguments, repository="hf://an/embedder", env=hub.env)
    assert "agreement with float32" in server.log()
    assert "serving hf://an/embedder on" in server.log()
    assert embed(server, "embedder") == in_process("bert-embedder")
    assert "safetensors" not in Path(f"/proc/{server.process.pid}/maps").read_text()  # a child did the converting
    server.stop()

    hub.requests.clear()
    server = start_server(*arguments, repository="hf://an/embedder", env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert embed(server, "embedder") == in_process("bert-embedder")
    assert metric(server, "packed_cache_hits_total") == metric(server, "loads_total") == 1
    assert "convert" not in server.log()
    assert not hub.requests


def test_a_running_server_never_downloads(hub, start_server):
    server = start_server(repository="hf://an/embedder", env=hub.env)
    hub.requests.clear()
    shutil.rmtree(server.cache)
    server.http.post("/v2/repository/models/embedder/unload")
    server.http.post("/v2/repository/models/embedder/load").raise_for_status()
    assert embed(server, "embedder") == in_process("bert-embedder")
    shutil.rmtree(server.cache)
    shutil.rmtree(hub.home)
    server.http.post("/v2/repository/models/embedder/unload")
    assert not server.http.post("/v2/repository/models/embedder/load").is_success
    assert server.http.get("/v2/health/live").is_success
    assert not hub.requests


def test_serve_refuses_a_model_in_one_line(hub):
    command = [sys.executable, "-m", "bytemill", "serve", "hf://an/absent", "--port", "0"]
    result = subprocess.run(command, env=os.environ | hub.env, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "no such model" in result.stderr


def test_kserves_folder_is_served_under_the_given_name(start_server, tmp_path):
    folder = shutil.copytree(TINY / "bert-dense", tmp_path / "models")
    (folder / "onnx").mkdir()
    (folder / "onnx/model.onnx").write_text("another export, which is passed over")
    server = start_server("--model_name", "search", repository=folder)
    assert embed(server, "search") == in_process("bert-dense")
    assert [row["name"] for row in server.http.post("/v2/repository/index").json()] == ["search"]


def test_folders_are_versions_in_a_repository(start_server, tmp_path):
    shutil.copytree(TINY / "bert-embedder", tmp_path / "search/1")
    second = shutil.copytree(TINY / "bert-dense", tmp_path / "search/2")
    shutil.copytree(TINY / "roberta-masked", tmp_path / "bare")
    (second / "2_Dense/model.safetensors").rename(tmp_path / ".late")
    server = start_server(repository=tmp_path)
    assert embed(server, "bare") == in_process("roberta-masked")
    assert embed(server, "search") == in_process("bert-embedder")
    eventually(lambda: "no file 2_Dense/model.safetensors" in str(index_of(server, "search")))
    (tmp_path / ".late").rename(second / "2_Dense/model.safetensors")
    eventually(lambda: embed(server, "search") == in_process("bert-dense"))
    assert embed(server, "search", 1) == in_process("bert-embedder")


def run_out_of_memory(*_):
    signal.raise_signal(signal.SIGKILL)


def test_a_child_that_dies_is_reported_and_tried_again_later(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr(loading, "_convert", run_out_of_memory)
    version = Version("model", 1, read_version(TINY / "bert-embedder", TritonConfig()), known_complete=True)
    with pytest.raises(bytemill.UnsupportedModel, match="killed, probably for lack of memory") as refused:
        load_version(version, loading.default_cache(), Cost(2**30, 10**12), loading.Overrides())
    version.fail(refused.value)
    assert version.retry_at is not None


@pytest.mark.parametrize(
    ("name", "head", "kind"),
    [
        ("roberta-masked", "RobertaForMaskedLM", "embedder"),
        ("roberta-masked", "RobertaForQuestionAnswering", None),
        ("bert-embedder", "BertForSequenceClassification", "embedder"),
        ("bert-reranker", "BertForSequenceClassification", "reranker"),
        ("distilbert-classifier", "DistilBertForSequenceClassification", "classifier"),
    ],
)
def test_the_index_takes_a_folder_for_what_it_converts_to(name, head, kind, tmp_path):
    edit_json((folder := copy_of(name, tmp_path)) / "config.json", architectures=[head])
    purpose = purpose_of(read_version(folder, TritonConfig()))
    assert (purpose and purpose.kind) == kind
