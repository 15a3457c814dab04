"""What kind of text model a version is, and where it came from, from a look at its files that loads nothing."""

import os
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from bytemill.conversion.recognition import TextFolder, recognize
from bytemill.conversion.sources.folder import Folder
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import open_regular
from bytemill.inputs.description import DESCRIPTION_KEY, Description, Kind
from bytemill.serving.repository.layout import ModelFile

# In protobuf's wire format: the tag of a model's `metadata_props`, and how the entry that we want begins.
_METADATA_TAG = 14 << 3 | 2
_DESCRIPTION_START = b"\x0a%c%b\x12" % (len(DESCRIPTION_KEY), DESCRIPTION_KEY.encode())
_VARINT, _LENGTH_DELIMITED = 0, 2
_MOST_FIELDS, _MOST_DESCRIPTION_BYTES = 10_000, 2**26


class Purpose(NamedTuple):
    """`source` is the `owner/name` on the Hugging Face Hub."""

    kind: Kind
    source: str | None


def purpose_of(file: ModelFile) -> Purpose | None:
    """None for anything but a text model, and for one that is damaged or refused.

    Raises OSError if the disk fails."""
    try:
        return _of_folder(Folder(file.path.parent)) if file.needs_conversion else _of_onnx_file(file.path)
    except UnsupportedModel as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        return None


def _of_folder(folder: Folder) -> Purpose | None:
    model = recognize(folder)
    return Purpose(model.kind, folder.hub_name) if isinstance(model, TextFolder) else None


def _of_onnx_file(path: Path) -> Purpose | None:
    """Steps from one top-level field to the next, and so passes over the graph and its weights."""
    with open_regular(path, path.name) as file:
        end = os.fstat(file.fileno()).st_size
        for _ in range(_MOST_FIELDS):
            tag, value = _varint(file), _varint(file)
            if tag & 7 == _VARINT and tag:
                continue
            if tag & 7 != _LENGTH_DELIMITED or (following := file.tell() + value) > end:
                break
            if tag == _METADATA_TAG and file.read(len(_DESCRIPTION_START)) == _DESCRIPTION_START:
                description = Description.parse(file.read(min(_varint(file), _MOST_DESCRIPTION_BYTES)))
                return Purpose(description.kind, description.source) if description.text else None
            file.seek(following)
    return None


def _varint(file: BufferedReader) -> int:
    """0 at the end of the file."""
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
