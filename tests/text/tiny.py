"""The tiny models, their reference outputs, and edited copies of their folders."""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

import bytemill
from tests.text.texts import PASSAGES, QUERIES, TEXTS

TINY = Path(__file__).parent / "tiny_models"
REFERENCES = dict(np.load(TINY / "references.npz"))


def converted_bytes(folder, **options):
    with tempfile.TemporaryDirectory() as scratch:
        bytemill.convert(folder, f"{scratch}/model.onnx", **options)
        return Path(scratch, "model.onnx").read_bytes()


def load_bytes(content):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        return bytemill.load(file.name, truncate=True)  # as the references were made


def converted(folder, precision="float32", **options):
    return load_bytes(converted_bytes(folder, precision=precision, **options))


@cache
def tiny_file(name, precision="float32"):
    """The bytes of a tiny model, converted once for all tests."""
    return converted_bytes(TINY / name, precision=precision)


def tiny_model(name, precision="float32"):
    return load_bytes(tiny_file(name, precision))


def outputs(model, rows=slice(None)):
    """A model's only output, for the texts of the references."""
    feeds = {"query": QUERIES[rows], "text": PASSAGES[rows]} if len(model.inputs) == 2 else {"text": TEXTS[rows]}
    (output,) = model.truncating().run(feeds).values()
    return output


def cosines(found, wanted):
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    return (found * wanted).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(wanted, axis=1)


def copy_of(name, parent):
    return shutil.copytree(TINY / name, parent / Path(name).name)


def edit_json(path, **changes):
    """Set keys of a JSON file, which is made if need be. `...` removes one."""
    values = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in values.items() if value is not ...}))


def edit_weights(folder, change):
    """Replace the dict of a folder's tensors by `change(tensors)`."""
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
