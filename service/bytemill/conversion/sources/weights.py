"""A folder's weights, read from safetensors one tensor at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bytemill.conversion.sources.folder import Folder, missing, within
from bytemill.errors import UnsupportedModel
from bytemill.tensors import Array, Shape

_FILE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_FLOAT_TYPES = ("F32", "F16", "BF16", "F64")
_OLD_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}
_BUFFERS = ("position_ids", "token_type_ids", "inv_freq", "num_batches_tracked", "mask_token")  # of no use in inference


def has_safetensors(folder: Folder, subfolder: str) -> bool:
    return folder.has(within(subfolder, _FILE)) or folder.has(within(subfolder, _INDEX))


def weight_files(folder: Folder, subfolder: str) -> list[str]:
    """The safetensors file, or an index and its shards."""
    single, index = within(subfolder, _FILE), within(subfolder, _INDEX)
    if folder.has(single):
        return [single]
    if folder.has(index):
        shards = folder.config(index).section("weight_map")
        return [index, *sorted({within(subfolder, shards.get(name, "")) for name in shards.values})]
    for name in (within(subfolder, name) for name in _PICKLES):
        if folder.has(name):
            raise UnsupportedModel(
                f"the model has no file {single}, and {name} is a pickle, which could run code; "
                "save the model again with safetensors"
            )
    raise missing(single)


class Checkpoint:
    """The tensors in one subfolder's weight files."""

    def __init__(self, folder: Folder, subfolder: str) -> None:
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
        from safetensors import SafetensorError, safe_open

        self.tensors: dict[str, Any] = {}
        self.used: set[str] = set()
        for name in weight_files(folder, subfolder):
            if name == within(subfolder, _INDEX):
                continue
            folder.open(name).close()  # it must be a regular file
            try:
                file: Any = safe_open(folder.path(name), framework="numpy")  # type: ignore[no-untyped-call,unused-ignore]
                self.tensors |= {_current_name(key): file.get_slice(key) for key in file.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise UnsupportedModel(
                    f"{name} is damaged, cut short, or only a Git LFS pointer: {' '.join(str(error).split())[:200]}"
                ) from None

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
        return Weights(self._checkpoint, f"{self._prefix}{module}.")

    def read(self, name: str, shape: Shape, rows: slice = slice(None)) -> Array:
        """A tensor that must have this shape, or some of its rows, as float32."""
        name = self._prefix + name
        tensor = self._checkpoint.tensors.get(name)
        if tensor is None:
            raise UnsupportedModel(f"the model's weights have no tensor {name!r}")
        if tuple(tensor.get_shape()) != shape:
            raise UnsupportedModel(f"{name!r} has shape {tensor.get_shape()}; by the model's settings it is {[*shape]}")
        if tensor.get_dtype() not in _FLOAT_TYPES:
            raise UnsupportedModel(f"{name!r} is {tensor.get_dtype()}; it must be one of {', '.join(_FLOAT_TYPES)}")
        self._checkpoint.used.add(name)
        start, stop, _ = rows.indices(shape[0])
        values = np.asarray(tensor[start:stop], np.float32)
        if not np.isfinite(values).all():
            raise UnsupportedModel(f"{name!r} holds an infinity or NaN")
        return values


def _current_name(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem + _OLD_ENDINGS.get(dot + ending, dot + ending)
