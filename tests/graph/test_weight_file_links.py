"""Weight files that are reached through links: another container's files, and Hugging Face's cache."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import bytemill
from bytemill.client.upload import prepare_upload
from tests.graph.onnx_files import load, model_of


def save(folder):
    model = model_of("(float[2] x) => (float[] y) { y = Add(x, w) }", w=np.float32([1, 2]))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)


def answer(folder):
    """The model's answer, after checking that what `push` would send gives the same."""
    feeds = {"x": np.float32([10, 20])}
    loaded = bytemill.load(folder / "model.onnx").run(feeds)["y"].tolist()
    _, chunks = prepare_upload(folder / "model.onnx", None)
    assert load(onnx.load_from_string(b"".join(chunks))).run(feeds)["y"].tolist() == loaded
    return loaded


@pytest.fixture
def container(tmp_path):
    """A link, through procfs, to a folder that only another process has mounted, as under KServe's `oci://`."""
    (inside := tmp_path / "inside").mkdir()
    script = 'mount -t tmpfs none "$0" && echo mounted && read line'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, inside]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            pytest.skip("this system allows no mount namespace")
        (tmp_path / "models").symlink_to(f"/proc/{process.pid}/root{inside}")
        yield tmp_path / "models"


def test_another_containers_files_load_and_its_links_are_checked(container, tmp_path):
    save(tmp_path)
    for name in ("model.onnx", "weights"):
        (container / name).write_bytes((tmp_path / name).read_bytes())
    (tmp_path / "inside/weights").write_bytes(bytes(8))  # what the same path holds in this container
    assert answer(container) == [11, 22]

    (container / "weights").unlink()
    (container / "weights").symlink_to(tmp_path / "weights")
    with pytest.raises(bytemill.UnsupportedModel, match="outside the model's own folder"):
        answer(container)


@pytest.mark.parametrize("shared", [[], ["weights"], ["model.onnx"], ["model.onnx", "weights"]])
def test_hugging_faces_cache_loads_and_leads_nowhere_else(tmp_path, shared):
    blobs, snapshot = tmp_path / "hub/models--a--b/blobs", tmp_path / "hub/models--a--b/snapshots/main"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save(blobs)
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(Path("../../blobs", name))
        if name in shared:
            (store := tmp_path / "hub/blobs" / name[:2]).mkdir(parents=True)
            (blobs / name).symlink_to((blobs / name).rename(store / name))
    assert answer(snapshot) == [11, 22]

    (blobs / "weights").rename(tmp_path / "elsewhere")
    (tmp_path / "secret").write_bytes(bytes(8))
    (blobs / "weights").symlink_to(tmp_path / "secret")
    with pytest.raises(bytemill.UnsupportedModel, match="outside the model's own folder"):
        answer(snapshot)
    with pytest.raises(bytemill.InvalidArgument, match="outside the model's own folder"):
        prepare_upload(snapshot / "model.onnx", None)
