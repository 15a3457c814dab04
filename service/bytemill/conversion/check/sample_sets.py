"""The inputs on which models are calibrated and compared: from a folder, or else made up."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bytemill.conversion.sources.user_files import read_arrays, read_lines
from bytemill.errors import InvalidArgument
from bytemill.inputs.image_files import SUFFIXES
from bytemill.inputs.made_up.pictures import picture
from bytemill.inputs.made_up.tensors import guessed_shapes, random_tensor
from bytemill.inputs.made_up.texts import varied_texts
from bytemill.runtime.model import Model
from bytemill.tensors import Array, TensorSpec

T = TypeVar("T")

_MADE_UP, _MOST_TEXTS = 8, 256
_IMAGE_SIZE, _OTHER_SIZE = 224, 32  # for the free axes of made-up tensors


class Sample(NamedTuple):
    """One run's input: a photo, which is read only when it is needed, or else the feeds themselves."""

    title: str
    content: Path | bytes | Mapping[str, Any]


class SampleSet(NamedTuple):
    """`noun` says what they are, such as "photos"."""

    samples: Sequence[Sample]
    noun: str
    are_real: bool = True

    def at_most(self, count: int) -> "SampleSet":
        return self._replace(samples=_spread(self.samples, count))


def network_of(model: Model) -> Model:
    """The part of an image model that takes tensors. Any other model stands for itself."""
    return model.network if model.image_settings else model


def samples_for(model: Model, folder: Path | None, most: int) -> SampleSet:
    """At most `most` samples, from all over the folder and the folders in it. `folder` may be a single file too."""
    if folder is not None and not folder.exists():
        raise InvalidArgument(f"the samples {folder} do not exist")
    if model.description:
        texts = sample_texts(folder, as_pairs=len(model.inputs) == 2)
        feeds = ({"text": [text]} if isinstance(text, str) else {"query": text[:1], "text": text[1:]} for text in texts)
        return SampleSet([Sample(f"the text {one['text'][0]!r:.80}", one) for one in feeds], "texts").at_most(most)
    if folder is None:
        return _made_up(model)
    samples: list[Sample] = []
    for file in _files_in(folder):
        if file.suffix.lower() in SUFFIXES:
            samples.append(Sample(str(file), file))
        elif file.suffix.lower() in (".npy", ".npz"):
            samples += _tensor_samples(file, network_of(model), most)
    if not samples:
        raise InvalidArgument(f"{folder} holds no samples; give photos, or .npy or .npz files")
    are_photos = all(isinstance(sample.content, Path) for sample in samples)
    return SampleSet(samples, "photos" if are_photos else "samples").at_most(most)


def sample_texts(path: Path | None, as_pairs: bool) -> list[str | tuple[str, str]]:
    """The lines of a text file, or of a folder's .txt files, thinned evenly to a few hundred. Or else made-up ones.

    A tab parts a reranker's query from its text. A line without one is paired with the line before it.
    """
    if path is None:
        return varied_texts(as_pairs)
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".txt") if path.is_dir() else [path]
    lines = [line for file in files for line in read_lines(file) if line.strip()]
    if not lines:
        raise InvalidArgument(f"{path} holds no samples; give .txt files with one text on each line")
    samples: list[str | tuple[str, str]] = []
    for index in _spread(range(len(lines)), _MOST_TEXTS):
        query, tab, text = lines[index].partition("\t")
        samples.append(lines[index] if not as_pairs else (query, text) if tab else (lines[index - 1], query))
    return samples


def samples_by_tower(path: Path | None) -> tuple[Path | None, Path | None]:
    """The samples of a text tower and those of an image tower. If only one has any, the other's are made up."""
    suffixes = {file.suffix.lower() for file in _files_in(path)} if path else set()
    return (path, None if suffixes.isdisjoint(SUFFIXES) else path) if ".txt" in suffixes else (None, path)


def _made_up(model: Model) -> SampleSet:
    if model.image_settings and len(model.inputs) == 1:
        return SampleSet([Sample("a picture", picture(seed)) for seed in range(_MADE_UP)], "generated pictures", False)
    generator, specs = np.random.default_rng(0), network_of(model).inputs

    def tensor(spec: TensorSpec) -> Array:
        shape = guessed_shapes([spec], 1, _IMAGE_SIZE if len(spec.shape) == 4 else _OTHER_SIZE)[spec.name]
        is_index = spec.dtype.kind == "b" or (spec.dtype.kind in "iu" and spec.dtype.itemsize > 1)
        # One is a valid index, and a mask that hides nothing.
        return np.ones(shape, spec.dtype) if is_index else random_tensor(generator, spec, shape)

    samples = [Sample("a random input", {spec.name: tensor(spec) for spec in specs}) for _ in range(_MADE_UP)]
    return SampleSet(samples, "random inputs", False)


def _files_in(path: Path) -> list[Path]:
    """Hidden files are left out, such as the `._photo.jpg` that macOS puts beside `photo.jpg`."""
    files = [] if path.is_dir() else [path]
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def _tensor_samples(file: Path, network: Model, most: int) -> Iterator[Sample]:
    """A file holds one sample, with or without its batch axis, or a stack of them."""
    specs = {spec.name: spec for spec in network.inputs}
    arrays = read_arrays(file)
    if specs.keys() <= arrays.keys():
        groups = {str(file): {name: arrays[name] for name in specs}}
    elif len(specs) == 1:
        groups = {
            f"{file}:{key}" if len(arrays) > 1 else str(file): dict.fromkeys(specs, arrays[key]) for key in arrays
        }
    else:
        raise InvalidArgument(f"{file} must be a .npz file with an array for each of the inputs {list(specs)}")
    for title, group in groups.items():
        feeds = {name: _fitted(file, array, specs[name]) for name, array in group.items()}
        if all(tensor.ndim > len(specs[name].shape) for name, tensor in feeds.items()):  # a stack of whole batches
            count = min(map(len, feeds.values()))
            for index in _spread(range(count), most):
                yield Sample(f"{title}[{index}]", {name: x[index] for name, x in feeds.items()})
            continue
        layouts = {(tensor.shape[:1], specs[name].shape[:1]) for name, tensor in feeds.items()}
        match list(layouts):
            case [((rows,), (batch,))] if rows > batch > 0 or (batch < 0 and network.batching == "rows"):
                step = max(batch, 1)
                for start in _spread(range(0, rows - step + 1, step), most):
                    part = {name: x[start : start + step] for name, x in feeds.items()}
                    yield Sample(f"{title}[{start}]" if rows > step else title, part)
            case _:
                yield Sample(title, feeds)


def _fitted(file: Path, array: Array, spec: TensorSpec) -> Array:
    """NumPy saves float64 and int64 unless told otherwise."""
    is_kind = array.dtype.kind in "biuf" and (spec.dtype.kind == "f" or array.dtype.kind != "f")
    if not is_kind or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise InvalidArgument(f"{file} must hold finite numbers that suit input {spec.name!r}, which is {spec.dtype}")
    if array.dtype == np.uint8 and spec.dtype.kind == "f" and len(spec.shape) == 4:
        raise InvalidArgument(f"{file} holds bytes, and input {spec.name!r} takes {spec.dtype}; save prepared pixels")
    array = np.asarray(array, spec.dtype)
    return array[None] if array.ndim + 1 == len(spec.shape) else array


def _spread(items: Sequence[T], most: int) -> list[T]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]
