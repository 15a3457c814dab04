"""The requests that embed, rerank and classify, and the values that their replies hold."""

import base64
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import orjson

from bytemill.client.messages import BINARY_CONTENT, JSON_CONTENT, Request
from bytemill.errors import InvalidArgument
from bytemill.inputs.image_files import file_in, looks_like_image
from bytemill.tensors import Array

Texts = str | Iterable[str]
Image = bytes | os.PathLike[str]
"""An image file's bytes, or its path."""


class Ranked(NamedTuple):
    """One document: its `position` among those sent, and its relevance from 0 to 1."""

    position: int
    score: float


class Prediction(NamedTuple):
    """One class and its probability. `label` is None if the model has no labels."""

    class_index: int
    label: str | None
    score: float


def listed(texts: Texts) -> list[str]:
    """One string counts as a list of one."""
    return [texts] if isinstance(texts, str) else list(texts)


def json_body(**fields: object) -> bytes:
    """A body without the fields that are None."""
    try:
        return orjson.dumps({name: value for name, value in fields.items() if value is not None})
    except TypeError as error:
        raise InvalidArgument(f"texts must be strings of valid Unicode: {error}") from None


def task_request(inputs: object, parameters: Mapping[str, object]) -> Request:
    return json_body(inputs=_for_json(inputs), parameters=parameters), JSON_CONTENT


def _for_json(value: object) -> object:
    """Image files travel in base64, and other bytes are UTF-8."""
    if isinstance(value, Mapping):
        return {name: _for_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_for_json, value))
    if isinstance(value, os.PathLike):
        return base64.b64encode(file_in(Path(value).read_bytes(), os.fspath(value))[0]).decode()
    if not isinstance(value, bytes):
        return value
    try:
        return (base64.b64encode(value) if looks_like_image(value) else value).decode()
    except UnicodeDecodeError:
        raise InvalidArgument("an input is neither an image file nor UTF-8 text") from None


def classify_request(inputs: Texts | Image, truncate: bool | None) -> Request:
    if isinstance(inputs, os.PathLike):
        inputs = Path(inputs).read_bytes()
    if isinstance(inputs, bytes):
        return inputs, BINARY_CONTENT
    return json_body(text=listed(inputs), truncate=truncate), JSON_CONTENT


def read_embeddings(response: httpx.Response) -> Array:
    return np.array(orjson.loads(response.content), np.float32)


def read_ranking(response: httpx.Response) -> list[Ranked]:
    return [Ranked(row["index"], row["score"]) for row in response.json()]


def read_predictions(response: httpx.Response) -> list[list[Prediction]]:
    results = response.json()["results"]
    return [[Prediction(row["index"], row["label"], row["score"]) for row in rows] for rows in results]
