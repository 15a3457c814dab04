"""Texts and image files as callers give them, in JSON or in Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bytemill.errors import BadField, EmptyInput
from bytemill.inputs.image_files import looks_like_encoded_image, looks_like_image
from bytemill.inputs.text import Text
from bytemill.tasks.task import shown


def listed(value: object) -> Any:
    """Python's other sequences as lists."""
    return value.tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value


def text_in(field: str, value: object, *, allow_blank: bool = False) -> Text:
    """A field that holds one string."""
    if not isinstance(value, Text):
        raise BadField(field, f"{field} is {shown(value)}; it must be a string")
    return texts_in(field, value, allow_blank=allow_blank)[0]


def texts_in(field: str, value: object, *, allow_blank: bool = False) -> list[Text]:
    """A field that holds a string or a list of them, as a list."""
    texts = [value] if isinstance(value, Text) else listed(value)
    if not isinstance(texts, list):
        raise BadField(field, f"{field} is {shown(value)}; it must be a string or a list of strings")
    if not texts:
        raise EmptyInput(field, f"{field} is an empty list; it must hold at least one text")
    for index, text in enumerate(texts):
        if not isinstance(text, Text) or not (text or allow_blank):
            place = field if text is value else f"{field}[{index}]"
            if isinstance(text, Text):
                raise EmptyInput(field, f"{place} is an empty string; it must hold some text")
            if type(text) is int or (isinstance(text, list) and text and type(text[0]) is int):
                raise token_ids_refused(field)
            raise BadField(field, f"{place} is {shown(text)}; it must be a string")
    return texts


def token_ids_refused(field: str) -> BadField:
    """Ids from another vocabulary would give meaningless vectors, with nothing to show that they were."""
    return BadField(
        field,
        f"{field} holds token ids, and must hold text, because ids from another tokenizer mean nothing to this model. "
        "With LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False",
    )


def members_in(value: object, *names: str) -> list[Any]:
    """The members of inputs that must be an object."""
    if not isinstance(value, Mapping) or not all(name in value for name in names):
        raise BadField("inputs", f"inputs is {shown(value)}; it must be an object with {' and '.join(names)}")
    return [value[name] for name in names]


def files_in(value: object) -> list[object]:
    """One image file or a list of them. Only a caller in Python can give a `Path`, and a string is never one."""
    files = value if isinstance(value := listed(value), list) else [value]
    return [Path(file).read_bytes() if isinstance(file, os.PathLike) else file for file in files]


def first_of(value: object) -> object:
    """The value, or the first in a list."""
    return value[0] if isinstance(value, list | tuple) and value else value


def nested_as(result: list[Any], inputs: object) -> Any:
    """A row for each of a list of inputs, or the only one for an input that stood alone."""
    return result if isinstance(listed(inputs), list) else result[0]


def are_texts(inputs: object) -> bool:
    return not isinstance(inputs, Mapping) and not is_image(inputs)


def is_image(inputs: object) -> bool:
    """Whether inputs begin with an image file, plain or in base64."""
    if not isinstance(first := first_of(inputs), Text):
        return isinstance(first, os.PathLike)
    start = first[:200].encode(errors="replace") if isinstance(first, str) else first[:200]
    return looks_like_image(start) or (looks_like_encoded_image(start) and b" " not in start)
