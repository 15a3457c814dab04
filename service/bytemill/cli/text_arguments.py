"""Texts and image files on the command line, as the elements of BYTES inputs."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from bytemill.cli.rows import JSON_LINES, TABLES, Layout, Row, Rows, photos_in, texts_in
from bytemill.errors import InvalidArgument
from bytemill.inputs.image_files import SUFFIXES as IMAGE_SUFFIXES
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.tensors import TensorSpec

_TEXT_FILES = (".txt", *JSON_LINES, *TABLES)
# A word that ends in one of these is meant as a file, even if there is none of that name.
_DOCUMENTS = (*_TEXT_FILES, ".json", ".md", ".pdf", ".docx", ".xlsx", ".parquet", ".gz", ".zip")
_ARRAYS = (".npy", ".npz")


def rows_in(argument: str, specs: Sequence[TensorSpec], layout: Layout) -> tuple[str, Rows] | None:
    """The BYTES input that an argument is for, and its elements. None for an argument that must be a NumPy file."""
    names = [spec.name for spec in specs]
    name, equals, value = argument.partition("=")
    if not equals or name not in names:
        name, value = "", argument
    path = Path(os.path.expanduser(value))  # noqa: PTH111, since pathlib raises for a text such as "~5 km"
    # A sentence may end in a file's name.
    suffix = path.suffix.lower() if len(value.split()) == 1 or os.path.isfile(path) else ""  # noqa: PTH113
    takers = [spec.name for spec in specs if spec.dtype.hasobject and name in ("", spec.name)]
    if not takers and suffix in IMAGE_SUFFIXES:
        raise InvalidArgument(
            f"{path} is an image, and the model takes tensors: give it an image input with "
            "`bytemill convert --preprocess`"
        )
    if not takers or suffix in _ARRAYS:
        return None
    if len(takers) > 1 and "text" not in takers:
        raise InvalidArgument(f"say which of the inputs {', '.join(takers)} gets {value[:60]!r}: put NAME= before it")
    exists = bool(value) and os.path.exists(path)  # noqa: PTH110, since pathlib raises for a long text
    # This chooses for a model that takes either.
    is_image = IMAGE_INPUT in takers and (suffix in IMAGE_SUFFIXES or (exists and path.is_dir()))
    name = takers[0] if len(takers) == 1 else IMAGE_INPUT if is_image else "text"
    if suffix in IMAGE_SUFFIXES and name in ("text", "query"):
        raise InvalidArgument(f"{path} is an image, and the model takes text")
    if name == IMAGE_INPUT or suffix in IMAGE_SUFFIXES:
        return name, photos_in(path)
    if value != "-" and not (exists or (suffix in _DOCUMENTS and "://" not in value)):
        return name, Rows(lambda: [Row(os.fsencode(value), f"{value!r:.40}")])
    # A file's name is never taken for a text, and neither is its layout guessed.
    mode = 0 if value == "-" else path.stat().st_mode
    if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and suffix not in _TEXT_FILES):
        raise InvalidArgument(
            f"{path} is a {'folder' if stat.S_ISDIR(mode) else 'file'}, and texts are read only from .txt, .jsonl, "
            ".csv and .tsv files; or give - and pipe a text on each line, which also serves for a file's name"
        )
    return name, texts_in(path, layout if name == "text" else Layout(encoding=layout.encoding))
