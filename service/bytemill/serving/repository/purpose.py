"""What kind of model a version is, and where it came from, from a look at its files that loads nothing."""

import os
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from bytemill.conversion.recognition import recognize
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import open_regular
from bytemill.inputs.description import MULTIMODAL, ZERO_SHOT, Description, Kind, Kinds
from bytemill.inputs.image_settings import ImageSettings
from bytemill.inputs.labels import Labels
from bytemill.serving.repository.layout import ModelFile
from bytemill.tasks.zero_shot_classification import entailment_in

# In protobuf's wire format: the tag of a model's `metadata_props`, and how the entries that we want begin.
_METADATA_TAG = 14 << 3 | 2
_STARTS = {
    b"\x0a%c%b\x12" % (len(kind.key), kind.key.encode()): kind.key for kind in (Description, ImageSettings, Labels)
}
_VARINT, _LENGTH_DELIMITED = 0, 2
_MOST_FIELDS, _MOST_ENTRY_BYTES = 10_000, 2**26


class Purpose(NamedTuple):
    """`source` is the `owner/name` on the Hugging Face Hub, and `commit` is its revision there."""

    kind: Kind
    source: str | None
    commit: str | None
    other_kinds: Kinds = ()  # that it can answer as


def purpose_of(file: ModelFile) -> Purpose | None:
    """None for a model that takes tensors, and for one that is damaged or refused. Raises OSError if the disk fails."""
    try:
        return _of_folder(Folder(file.path.parent)) if file.needs_conversion else _of_onnx_file(file.path)
    except UnsupportedModel as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        return None


def _of_folder(folder: Folder) -> Purpose | None:
    model = recognize(folder)
    return _purpose(model.kind, model.labels if isinstance(model, TextFolder) else (), folder.hub_name, folder.commit)


def _purpose(kind: Kind, labels: Sequence[str], source: str | None, commit: str | None) -> Purpose:
    entails = kind == "classifier" and entailment_in(labels) is not None
    return Purpose(kind, source, commit, (ZERO_SHOT,) if entails else ())


def _of_onnx_file(path: Path) -> Purpose | None:
    """The graph is not read, so an image model counts as a classifier if it has labels."""
    entries = _metadata_of(path)
    if Description.key in entries:
        description = Description.parse(entries[Description.key])
        own = MULTIMODAL if ImageSettings.key in entries else description.kind
        return _purpose(own, description.labels, description.source, description.commit) if description.text else None
    if ImageSettings.key in entries:
        settings = ImageSettings.parse(entries[ImageSettings.key])
        kind: Kind = "detector" if settings.boxes else "image classifier" if Labels.key in entries else "image embedder"
        return Purpose(kind, settings.source, settings.commit)
    return None


def _metadata_of(path: Path) -> dict[str, bytes]:
    """Steps from one top-level field to the next, and so passes over the graph and its weights."""
    entries = {}
    with open_regular(path, path.name) as file:
        end = os.fstat(file.fileno()).st_size
        for _ in range(_MOST_FIELDS):
            tag, value = _varint(file), _varint(file)
            if tag & 7 == _VARINT and tag:
                continue
            if tag & 7 != _LENGTH_DELIMITED or (following := file.tell() + value) > end:
                break
            if tag == _METADATA_TAG:
                head = file.read(2)
                if key := _STARTS.get(head + file.read(int.from_bytes(head[1:]) + 1)):
                    entries[key] = file.read(min(_varint(file), _MOST_ENTRY_BYTES))
            file.seek(following)
    return entries


def _varint(file: BufferedReader) -> int:
    """0 at the end of the file."""
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
