"""Folders whose weights are in pytorch_model.bin."""

import collections
import io
import json
import os
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import bytemill
from bytemill.conversion.sources.torch_files import pickled_tensors_in
from tests.text.test_hub import convert
from tests.text.tiny import converted_bytes, copy_of, tiny_file

FILES = Path(__file__).parent / "torch_files"
FORMS = ["zip", "zip4", "old"]


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.fixture
def save(monkeypatch):
    """Writes what `torch.save` would. `view` replaces each tensor's offset, shape and strides."""
    names = {"torch": "FloatStorage", "torch._utils": "_rebuild_tensor_v2"}
    storage, rebuild = (type(name, (), {"__module__": module}) for module, name in names.items())
    for named in (storage, rebuild):
        monkeypatch.setitem(sys.modules, named.__module__, types.SimpleNamespace(**{named.__name__: named}))

    def write(path, tensors, *, old=False, view=None):
        arrays = []

        class Pickler(pickle.Pickler):
            def persistent_id(self, value):
                if isinstance(value, np.ndarray):
                    arrays.append(value)
                    return ("storage", storage, str(len(arrays) - 1), "cpu", value.size, *[None] * old)
                return None

        def reduced(x):
            layout = view or (0, x.shape, tuple(stride // 4 for stride in x.strides))
            return Call(rebuild, (x, *layout, False, collections.OrderedDict()))

        content = {name: reduced(x) if isinstance(x, np.ndarray) else x for name, x in tensors.items()}
        Pickler(program := io.BytesIO(), 2).dump(content)
        if old:
            head = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
            keys = pickle.dumps([str(key) for key in range(len(arrays))], 2)
            data = [x.size.to_bytes(8, "little") + x.tobytes() for x in arrays]
            path.write_bytes(b"".join([*head, program.getvalue(), keys, *data]))
            return
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", program.getvalue())
            for key, values in enumerate(arrays):
                archive.writestr(f"model/data/{key}", values.tobytes())

    return write


def as_pickles(folder, save, **options):
    for path in list(folder.rglob("model.safetensors")):
        save(path.with_name("pytorch_model.bin"), load_file(path), **options)
        path.unlink()
    return folder


def read_all(content):
    """The fuzzers' target: any file is either refused with ValueError, or gives tensors that can be read."""
    try:
        tensors = pickled_tensors_in(io.BytesIO(content))
    except ValueError:
        return None
    found = {name: tensor.read() for name, tensor in tensors.items()}
    assert all(values.nbytes <= len(content) for values in found.values())
    return found


@pytest.mark.parametrize("form", FORMS)
def test_pytorchs_own_files_give_its_values_whole_and_by_rows(form):
    with (FILES / f"{form}.bin").open("rb") as file:
        tensors, wanted = pickled_tensors_in(file), np.load(FILES / "values.npz")
        assert list(tensors) == list(wanted)
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(tensor.read().astype(np.float64), wanted[name], strict=True)
            if tensor.shape:
                np.testing.assert_array_equal(tensor.read(slice(1, 3)).astype(np.float64), wanted[name][1:3])


@pytest.mark.parametrize("old", [False, True])
def test_a_folder_with_dense_modules_converts_to_the_same_bytes(old, save, tmp_path):
    folder = as_pickles(copy_of("bert-dense", tmp_path), save, old=old)
    assert converted_bytes(folder, precision="float32") == tiny_file("bert-dense")


def test_shards_are_read_and_only_they_are_downloaded(hub, save, tmp_path):
    tensors = load_file((folder := hub.models["an/embedder"]) / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"pytorch_model-0000{index % 2 + 1}-of-00002.bin" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save(folder / shard, {name: x for name, x in tensors.items() if shards[name] == shard})
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert converted_bytes(folder, precision="float32") == tiny_file("bert-embedder")
    needed = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    for name in ("training_args.bin", "colbert_linear.pt", "model.onnx"):
        (folder / name).write_text(name)
    convert(hub, "hf://an/embedder", tmp_path / "model.onnx")
    assert hub.downloads() == needed


@pytest.mark.parametrize("old", [False, True])
def test_a_file_that_asks_for_more_is_refused_and_nothing_runs(old, save, tmp_path):
    folder, mark = as_pickles(copy_of("bert-embedder", tmp_path), save), tmp_path / "made"
    for value, cause in [
        (Call(os.mkdir, (str(mark),)), "posix.mkdir"),
        (Call(collections.OrderedDict, ([("a", 1)],)), "a call"),
        ({1: 2}, "a name"),
        ({"nested": {}}, "other than a dict of tensors"),
    ]:
        save(folder / "pytorch_model.bin", {"a": value}, old=old)
        with pytest.raises(bytemill.UnsupportedModel, match=f"pytorch_model.bin is a pickle that asks for .*{cause}"):
            converted_bytes(folder)
    assert not mark.exists()


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        (1, (3, 4), (4, 1)),
        (-1, (3, 4), (4, 1)),
        (0, (3, 4), (5, 1)),
        (8, (3, 4), (-4, 1)),
        (0, (10**9, 4), (0, 1)),
        (0, (3, 4), (1,)),
        (0, (3.0, 4), (4, 1)),
        (0, (1,) * 40, (1,) * 40),
        (0, (0, 2**39, 2**39), (1, 1, 1)),
        (2**70, (0,), (1,)),
    ],
)
def test_a_tensor_must_lie_within_its_storage(view, old, save, tmp_path):
    path, tensors = tmp_path / "weights.bin", {"a": np.ones((3, 4), "f4"), "b": np.ones((3, 4), "f4")}
    save(path, tensors, old=old, view=(0, (4, 3), (1, 4)))
    assert read_all(path.read_bytes())["a"].shape == (4, 3)
    save(path, tensors, old=old, view=view)
    assert read_all(path.read_bytes()) is None


@pytest.mark.parametrize("form", FORMS)
def test_damaged_files_are_refused_or_read_within_their_bounds(form):
    content, random, refused = (FILES / f"{form}.bin").read_bytes(), np.random.default_rng(0), 0
    for size in random.integers(len(content) - 1, size=50):
        assert read_all(content[:size]) is None
    for _ in range(400):
        damaged = bytearray(content)
        for at in random.integers(len(content), size=random.integers(1, 4)):
            source = random.integers(len(content))
            piece = random.bytes(1) if random.integers(2) else content[source : source + random.integers(1, 12)]
            damaged[at : at + len(piece)] = piece
        refused += read_all(bytes(damaged)) is None
    assert 100 < refused < 400
