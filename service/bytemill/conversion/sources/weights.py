"""A folder's weights, read from safetensors or from PyTorch's files, one tensor at a time."""

import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from bytemill.conversion.sources.folder import Folder, missing, within
from bytemill.conversion.sources.stored_tensors import FLOAT_TYPES, StoredTensor, safetensors_in
from bytemill.conversion.sources.torch_files import Forbidden, pickled_tensors_in
from bytemill.errors import UnsupportedModel
from bytemill.tensors import Array, Shape

# In the order of preference. Each is one file, or the index of its shards.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OLD_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}
_BUFFERS = ("position_ids", "token_type_ids", "inv_freq", "num_batches_tracked", "mask_token")  # of no use in inference


def has_weights(folder: Folder, subfolder: str) -> bool:
    return any(folder.has(within(subfolder, name)) for name in WEIGHT_FILES)


def weight_files(folder: Folder, subfolder: str) -> list[str]:
    """One file, or an index and its shards."""
    names = [within(subfolder, name) for name in WEIGHT_FILES]
    if (first := next(filter(folder.has, names), None)) is None:
        raise missing(f"{names[0]}, nor {names[2]}")
    if not first.endswith(".json"):
        return [first]
    shards = folder.config(first).section("weight_map")
    return [first, *sorted({within(subfolder, shards.get(name, "")) for name in shards.values})]


class Checkpoint:
    """The tensors in one subfolder's weight files."""

    def __init__(self, folder: Folder, subfolder: str) -> None:
        self.tensors: dict[str, StoredTensor] = {}
        self.used: set[str] = set()
        first, *shards = weight_files(folder, subfolder)
        tensors_in = safetensors_in if first.endswith(WEIGHT_FILES[:2]) else pickled_tensors_in
        for name in shards if first.endswith(".json") else [first]:
            weakref.finalize(self, (file := folder.open(name)).close)
            with _reading(name):
                self.tensors |= {_current_name(key): tensor for key, tensor in tensors_in(file).items()}

    def prefix_of(self, name: str) -> str:
        """What comes before the encoder's own names, such as `bert.`, going by one of those names."""
        found = [key.removesuffix(name) for key in self.tensors if key == name or key.endswith(f".{name}")]
        return min(sorted(found), key=len, default="")

    def refuse_unused(self, prefixes: Iterable[str]) -> None:
        """A weight in the encoder that nothing read belongs to some feature that is not implemented."""
        starts = tuple(prefixes)
        for name in sorted(self.tensors.keys() - self.used):
            if name.startswith(starts) and not name.endswith(_BUFFERS):
                raise UnsupportedModel(f"the tensor {name!r:.200} has no place in the model that config.json describes")


class Weights:
    """The tensors of one module. `weights / "dense"` gives those of a module inside it."""

    def __init__(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        self._checkpoint = checkpoint
        self._prefix = prefix
        self.name = prefix.removesuffix(".")

    def __truediv__(self, module: str) -> "Weights":
        return self.starting_with(f"{module}.")

    def starting_with(self, start: str) -> "Weights":
        return Weights(self._checkpoint, self._prefix + start)

    def read(self, name: str, shape: Shape, rows: slice = slice(None)) -> Array:
        """A tensor that must have this shape, or some of its rows, as float32."""
        values = np.asarray(self.read_as_stored(name, shape, FLOAT_TYPES, rows), np.float32)
        if not np.isfinite(values).all():
            raise UnsupportedModel(f"{self._prefix + name!r} holds an infinity or NaN")
        return values

    def read_as_stored(self, name: str, shape: Shape, types: Collection[str], rows: slice = slice(None)) -> Array:
        """The same in its own type, which must be one of these."""
        name = self._prefix + name
        tensor = self._checkpoint.tensors.get(name)
        if tensor is None:
            raise UnsupportedModel(f"the model's weights have no tensor {name!r}")
        if tensor.shape != shape:
            raise UnsupportedModel(f"{name!r} has shape {[*tensor.shape]}; by the model's settings it is {[*shape]}")
        if tensor.dtype not in types:
            raise UnsupportedModel(f"{name!r} is {tensor.dtype}; it must be one of {', '.join(types)}")
        self._checkpoint.used.add(name)
        with _reading(f"the file of {name!r}"):
            return tensor.read(rows)


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except Forbidden as error:
        raise UnsupportedModel(
            f"{title} is a pickle that asks for {error}; only plain tensors are read, since anything more could "
            "run code. If you trust the model, save it again with safetensors"
        ) from None
    except (ValueError, EOFError, OSError) as error:
        raise UnsupportedModel(
            f"{title} is damaged, cut short, or only a Git LFS pointer: {' '.join(str(error).split())[:200]}"
        ) from None


def _current_name(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem + _OLD_ENDINGS.get(dot + ending, dot + ending)
