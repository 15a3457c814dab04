"""A repository that an earlier release wrote opens whole: the same versions, states, tensors and answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import assert_same_bits, normal

RELEASE = Path(__file__).with_name("0784431")
SAID = json.loads((RELEASE / "said.json").read_text())
with np.load(RELEASE / "answers.npz") as archive:
    ANSWERS = dict(archive)
# A layer's bits are fixed for good. A network's may change with a new fusion, which can move an int8 value by a step.
TOLERANCES = {("network", "1"): 1e-5, ("network", "2"): 0.02, ("network", None): 0.02}
TOLERANCES |= {("copied_in", "1"): 1e-6, ("copied_in", None): 1e-6}


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def inputs_of(name):
    return {key.rpartition("/")[2]: x for key, x in ANSWERS.items() if key.startswith(f"{name}/inputs/")}


def check_answer(outputs, name, version):
    expected = ANSWERS[f"{name}/{version or 'default'}"]
    if tolerance := TOLERANCES.get((name, version)):
        np.testing.assert_allclose(outputs["y"], expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
    else:
        assert_same_bits(outputs, {"y": expected})


def check_model(client, name):
    metadata = client.metadata(name)
    assert {key: metadata[key] for key in SAID["models"][name]} == SAID["models"][name]
    for version in (None, *metadata["versions"]):
        check_answer(client.infer(name, inputs_of(name), version=version), name, version)


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(RELEASE / "repository", tmp_path / "repository")


@pytest.fixture
def client(repository, start_server):
    with bytemill.Client(start_server(repository=repository).url) as client:
        yield client


def test_it_serves_as_it_did_and_is_left_unchanged(client, repository):
    assert [[row["name"], row["version"], row["state"]] for row in client.index()] == SAID["index"]
    for name in SAID["models"].keys() - {"unloaded"}:
        check_model(client, name)
    assert not client.ready("unloaded")
    best = client.infer("copied_in", inputs_of("copied_in"), outputs=["y"], classification=1)["y"]
    labels = [[b"cat", b"dog", b"newt"][index] for index in ANSWERS["copied_in/default"].argmax(1)]
    assert [entry.split(b":")[2] for entry in best.ravel()] == labels
    assert files_of(repository) == files_of(RELEASE / "repository")


def test_its_history_carries_on(client):
    client.load("unloaded")
    check_model(client, "unloaded")

    assert client.rollback("rolled_back") == "1"
    check_answer(client.infer("rolled_back", inputs_of("rolled_back")), "rolled_back", "1")

    for name in ("deleted_newest", "rolled_back"):  # no number is used twice, and a new version ends a rollback
        weight = normal(4, 3, seed=9)
        assert client.put_layer(name, "gemm_f16", tensors={"weight": weight}) == "4"
        assert_same_bits(client.infer(name, inputs_of(name)), {"y": bytemill.GemmF16(weight)(inputs_of(name)["a"])})


def test_its_files_load_without_a_server():
    for name, said in SAID["models"].items():
        for version in said["versions"]:
            model = bytemill.load(RELEASE / "repository" / name / version / "model.onnx")
            check_answer(model.run(inputs_of(name)), name, version)
