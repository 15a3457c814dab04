"""A repository that an earlier release wrote opens whole: the same versions, states, tensors and answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import assert_same_bits, normal
from tests.released.answers import answer, as_sent, best_classes

# A layer's bits are fixed for good, and converted text models are held to theirs, since users store their vectors.
# Another network's may change with a new fusion, which can move an int8 value by a step.
TOLERANCES = {("network", "1"): 1e-5, ("network", "2"): 0.02, ("network", None): 0.02}
TOLERANCES |= {
    (name, version): tolerance
    for name, tolerance in {
        "copied_in": 1e-6,
        "embedder_export": 1e-5,
        "photos_reduced": 1e-5,
        "photos_onnx": 1e-5,
    }.items()
    for version in ("1", None)
}


class Release:
    """What one release stored, and what it said about that."""

    def __init__(self, commit):
        self.repository = Path(__file__).with_name(commit) / "repository"
        self.said = json.loads(self.repository.with_name("said.json").read_text())
        with np.load(self.repository.with_name("answers.npz")) as archive:
            self.answers = dict(archive)

    def inputs_of(self, name):
        return {key.rpartition("/")[2]: x for key, x in self.answers.items() if key.startswith(f"{name}/inputs/")}

    def check_answer(self, found, name, version):
        expected = self.answers[f"{name}/{version or 'default'}"]
        if tolerance := TOLERANCES.get((name, version)):
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
        else:
            assert_same_bits({name: found}, {name: expected})

    def check_default(self, client, name, version):
        self.check_answer(answer(client, name, self.inputs_of(name)), name, version)

    def check_model(self, client, name):
        metadata = client.metadata(name)
        assert {key: metadata[key] for key in self.said["models"][name]} == self.said["models"][name]
        for version in (None, *metadata["versions"]):
            self.check_answer(answer(client, name, self.inputs_of(name), version), name, version)


@pytest.fixture(params=["0784431", "59d38bf"])
def release(request):
    return Release(request.param)


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_that_it_serves_as_it_did(release, client):
    assert [[row["name"], row["version"], row["state"]] for row in client.index()] == release.said["index"]
    for name in release.said["models"].keys() - {"unloaded"}:
        release.check_model(client, name)
    for name, classes in release.said.get("classes", {}).items():
        assert best_classes(client, name, *release.inputs_of(name).values()) == classes
    assert not client.ready("unloaded")
    best = client.infer("copied_in", release.inputs_of("copied_in"), outputs=["y"], classification=1)["y"]
    labels = [[b"cat", b"dog", b"newt"][index] for index in release.answers["copied_in/default"].argmax(1)]
    assert [entry.split(b":")[2] for entry in best.ravel()] == labels


def check_that_its_history_carries_on(release, client):
    client.load("unloaded")
    release.check_model(client, "unloaded")

    assert client.rollback("rolled_back") == "1"
    release.check_default(client, "rolled_back", "1")

    for name in ("deleted_newest", "rolled_back"):  # no number is used twice, and a new version ends a rollback
        weight, inputs = normal(4, 3, seed=9), release.inputs_of(name)
        assert client.put_layer(name, "gemm_f16", tensors={"weight": weight}) == "4"
        assert_same_bits(client.infer(name, inputs), {"y": bytemill.GemmF16(weight)(inputs["a"])})

    if "staged" in release.said["models"]:  # its versions took over in the order 1, 3, 2, and 4 is staged
        for change, version in ((client.promote, "4"), *((client.rollback, earlier) for earlier in "231")):
            assert change("staged") == version
            release.check_default(client, "staged", version)


def test_it_is_served_unchanged_and_its_history_carries_on(release, start_server, tmp_path):
    repository = shutil.copytree(release.repository, tmp_path / "repository")
    with bytemill.Client(start_server("--truncate", repository=repository).url) as client:
        check_that_it_serves_as_it_did(release, client)
        assert files_of(repository) == files_of(release.repository)
        check_that_its_history_carries_on(release, client)


def test_its_files_load_without_a_server(release):
    for name, said in release.said["models"].items():
        for version in said["versions"]:
            model = bytemill.load(release.repository / name / version / "model.onnx", truncate=True)
            (output,) = model.run(as_sent(release.inputs_of(name))).values()
            release.check_answer(output, name, version)
