"""Published image models: against transformers, and from a JPEG to its name through curl. They are about 3 GB."""

import json
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import bytemill
from bytemill.runtime import PackedCache
from tests.command_line import run_command
from tests.photos.files import saved
from tests.photos.towers import TEXTS
from tests.ports import reserved_port
from tests.published.image_models import EMBEDDERS, NAMED_PHOTOS, OTHER_PHOTOS, PUBLISHED, TWO_TOWERS, WORDS, photo
from tests.test_manual import BLOCK, ROOT, Reader

REFERENCES = np.load(Path(__file__).parent / "image_references.npz")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "others").mkdir()
    for name in (*NAMED_PHOTOS, *OTHER_PHOTOS):
        photo(name).save(folder / ("" if name in NAMED_PHOTOS else "others") / f"{name}.jpg")
    return folder


def check_names(server, model, photos):
    for name, classes in NAMED_PHOTOS.items():
        url = f"{server.url}/v2/models/{model}/classify"
        reply = subprocess.check_output(
            ["curl", "-sS", "--noproxy", "*", "--data-binary", f"@{photos}/{name}.jpg", url]
        )
        best = json.loads(reply)["results"][0][0]
        print(f"{name}: {best['label']} ({best['score']:.3f})")
        assert best["label"] in classes


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_photos_come_back_by_name(name, precision, photos, tmp_path, start_server):
    path = tmp_path / "model.onnx"
    samples = ("--samples", photos / "others") if precision == "int8" else ()
    code, out, err = run_command("convert", f"hf://{name}", path, "--precision", precision, *samples)
    assert code == 0, err
    print(out)
    server = start_server(repository=path)
    check_names(server, "model", photos)
    with bytemill.Client(server.url) as client:
        found = client.infer("model", {"image": [saved(photo(one)) for one in NAMED_PHOTOS]})["logits"]
    path.unlink()
    wanted = REFERENCES[name.split("/")[1]]
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    print(f"relative error against transformers: {error:.2g}")
    assert error < (0.1 if precision == "int8" else 1e-4)


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999999), (None, 0.995)])
@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_agrees_with_transformers(name, precision, least, tmp_path):
    model = bytemill.load(f"hf://{name}", PackedCache(tmp_path), precision=precision)
    found, wanted = model.predict([saved(photo(one)) for one in NAMED_PHOTOS]), REFERENCES[name.split("/")[1]]
    lengths = np.linalg.norm(found, axis=1), np.linalg.norm(wanted, axis=1)
    print("cosines against transformers:", cosines := (found * wanted).sum(1) / np.prod(lengths, 0))
    assert cosines.min() > least and np.allclose(*lengths, rtol=0.02)


@pytest.mark.parametrize("name", TWO_TOWERS)
def test_two_towers_agree_with_transformers_and_find_each_photo(name, tmp_path):
    """In float32, which converts in a few seconds: int8 would take ten times as long to check."""
    model = bytemill.load(f"hf://{name}", PackedCache(tmp_path), precision="float32", truncate=True)
    files, wanted = [saved(photo(one)) for one in NAMED_PHOTOS], np.load(Path(__file__).parent / "tower_references.npz")
    for tower, inputs in (("text", TEXTS), ("image", files)):
        np.testing.assert_allclose(model.predict(inputs), wanted[f"{name.split('/')[1]}/{tower}"], atol=1e-4)
    best = [answer[0] for answer in model.predict(files, candidate_labels=WORDS)]
    scores = wanted[f"{name.split('/')[1]}/scores"]
    assert best == [{"label": WORDS[at], "score": pytest.approx(scores[at, at], abs=1e-3)} for at in range(len(files))]
    shutil.rmtree(tmp_path)


def test_the_manual(photos, tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    shutil.copy(photos / "chelsea.jpg", tmp_path / "cat.jpg")
    page = (ROOT / "docs/image-models.md").read_text()
    with reserved_port() as port, reserved_port() as grpc_port, closing(Reader(tmp_path, port, grpc_port)) as reader:
        reader.env["HF_HUB_CACHE"] = HF_HUB_CACHE  # the reader has a cache folder of its own
        for language, code, _ in BLOCK.findall(page[: page.index("## Sources")]):
            printed = reader.follow(language, code)
            assert any(name in printed for name in NAMED_PHOTOS["chelsea"]), printed
