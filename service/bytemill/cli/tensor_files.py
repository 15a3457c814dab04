"""Tensors in .npy and .npz files: a model's inputs read from them, and its outputs written to them."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from bytemill.cli.text_arguments import elements_in
from bytemill.conversion.sources.user_files import read_arrays
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, TensorSpec


def read_inputs(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Read arguments of the forms `FILE.npz`, `NAME=FILE.npy` and `FILE.npy` as arrays of the model's dtypes.

    A BYTES input also takes any number of texts, text files or images.
    """
    dtypes = {spec.name: spec.dtype for spec in specs}
    inputs: dict[str, Array] = {}
    elements: dict[str, list[bytes]] = {}
    for argument in arguments:
        if found := elements_in(argument, specs):
            elements.setdefault(found[0], []).extend(found[1])
            continue
        for name, array in _named_arrays(argument, list(dtypes)):
            if name not in dtypes:
                raise InvalidArgument(f"{argument} gives {name!r}, but the model's inputs are {', '.join(dtypes)}")
            if name in inputs:
                raise InvalidArgument(f"input {name!r} is given twice")
            inputs[name] = _convert(name, array, dtypes[name])
    for name, _, shape in specs:
        if name in elements:
            if name in inputs:
                raise InvalidArgument(f"input {name!r} is given twice")
            # Triton's models declare a list of strings as [-1, 1].
            inputs[name] = np.array(elements[name], object).reshape(-1, *[1] * (len(shape) - 1))
    return inputs


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Write the only output to a .npy file, or all of them to a .npz file."""
    # Fixed-width strings load without pickle; object arrays do not.
    arrays = {name: array.astype(bytes) if array.dtype == object else array for name, array in outputs.items()}
    if path.suffix.lower() == ".npy":
        (only,) = arrays.values()
        with path.open("wb") as file:
            np.save(file, only)
        return
    # Not np.savez, whose own keywords ("file") would collide with outputs' names.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _named_arrays(argument: str, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
    name, equals, file = argument.partition("=")
    if not equals or Path(argument).exists():
        name, file = "", argument
    path = Path(file).expanduser()
    arrays = read_arrays(path)
    if name:
        if len(arrays) != 1:
            raise InvalidArgument(f"{path} holds {len(arrays)} arrays, but input {name!r} takes one")
        yield name, next(iter(arrays.values()))
        return
    for key, array in arrays.items():
        if key and not re.fullmatch(r"arr_\d+", key):  # np.savez calls unnamed arrays arr_0, arr_1...
            yield key, array
        elif len(names) == 1:
            yield names[0], array
        elif path.stem in names:
            yield path.stem, array
        else:
            raise InvalidArgument(f"say which of the inputs {', '.join(names)} is in {path}: write NAME={path}")


def _convert(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """NumPy saves float64 and int64 unless told otherwise, so convert where no value changes but by float rounding."""
    if array.dtype.newbyteorder("=") == dtype or (dtype.kind == "O" and array.dtype.kind in "SU"):
        return array
    if dtype.hasobject:
        raise InvalidArgument(f"input {name!r} takes texts or image files, not an array of {array.dtype}")
    if array.dtype.kind in "biuf" and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        kept = np.isfinite(converted) == np.isfinite(array) if dtype.kind == "f" else converted == array
        if np.all(kept):
            typer.echo(f"note: converted input {name!r} from {array.dtype} to {dtype}", err=True)
            return converted
    raise InvalidArgument(f"input {name!r} is {array.dtype} with values that the model's {dtype} cannot hold")
