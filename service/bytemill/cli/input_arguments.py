"""A model's inputs, from the arguments of a command."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from bytemill.cli.rows import Layout, Rows
from bytemill.cli.text_arguments import rows_in
from bytemill.conversion.sources.user_files import read_arrays
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, TensorSpec

Inputs = dict[str, Array | list[Rows]]


def find_inputs(arguments: Sequence[str], specs: Sequence[TensorSpec], layout: Layout) -> Inputs:
    """Read arguments of the forms `FILE.npz`, `NAME=FILE.npy` and `FILE.npy` as arrays of the model's dtypes.

    A BYTES input also takes any number of texts, text files or images, which are not read yet.
    """
    dtypes = {spec.name: spec.dtype for spec in specs}
    inputs: Inputs = {}
    for argument in arguments:
        if found := rows_in(argument, specs, layout):
            if not isinstance(earlier := inputs.setdefault(found[0], []), list):
                raise InvalidArgument(f"input {found[0]!r} is given twice")
            earlier.append(found[1])
            continue
        for name, array in _named_arrays(argument, list(dtypes)):
            if name not in dtypes:
                raise InvalidArgument(f"{argument} gives {name!r}, but the model's inputs are {', '.join(dtypes)}")
            if name in inputs:
                raise InvalidArgument(f"input {name!r} is given twice")
            inputs[name] = _convert(name, array, dtypes[name])
    return inputs


def as_arrays(inputs: Inputs, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    ranks = {spec.name: len(spec.shape) for spec in specs}
    # Triton's models declare a list of strings as [-1, 1].
    return {
        name: np.array([*_values(given)], object).reshape(-1, *[1] * (ranks[name] - 1))
        if isinstance(given, list)
        else given
        for name, given in inputs.items()
    }


def read_inputs(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    return as_arrays(find_inputs(arguments, specs, Layout()), specs)


def _values(parts: Sequence[Rows]) -> Iterator[bytes]:
    for row in (row for part in parts for row in part.read()):
        if row.problem:
            raise InvalidArgument(f"{row.place}: {row.problem}")
        yield row.value.encode() if isinstance(row.value, str) else row.value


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
