"""The files that `bytemill infer` writes. None is an input, and each gets its name only once it is whole."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import typer

from bytemill.errors import InvalidArgument


def check_destination(path: Path, inputs: Iterable[str], must_be_new: bool = False) -> None:
    """`inputs` are a command's arguments, of which any may name a file."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidArgument(f"cannot write {path}: it must be a file in a folder that exists")
    if not path.exists():
        return
    # pathlib raises for a long text, and for one such as "~5 km".
    names = (os.path.expanduser(name) for given in inputs for name in (given, given.partition("=")[2]))  # noqa: PTH111
    if any(map(path.samefile, filter(os.path.isfile, names))):
        raise InvalidArgument(f"cannot write {path}, since it is an input too")
    if must_be_new:
        raise InvalidArgument(f"cannot write {path}, since --start would lose what it holds; give another --output")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A free name to write to, such as `out.partial.npy`. After a failure that file stays, and `path` is as it was."""
    names = (path.with_suffix(f".partial{number or ''}{path.suffix}") for number in count())
    partial = next(name for name in names if not os.path.lexists(name))
    try:
        yield partial
    except BaseException:
        if partial.exists():
            typer.echo(f"note: what was written so far is in {partial}", err=True)
        raise
    if partial.exists():
        if path.exists():
            shutil.copymode(path, partial)
        shutil.move(partial, path.resolve())
