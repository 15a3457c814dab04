"""An inference message's outline, read without parsing the message.

The outline is everything but tensor elements: names, shapes and parameters. Once parsed, it can take 30 times its size,
so a large message is first held to the same limit on it as an HTTP body is.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from bytemill.errors import InvalidArgument
from bytemill.wire.json_objects import MAX_OUTLINE_BYTES

# By field number, where a ModelInferRequest keeps elements: in inputs.contents.*, and in raw_input_contents.
_Places = Mapping[int, Any]
_ELEMENTS: _Places = {}
_REQUEST: _Places = {5: {5: dict.fromkeys(range(1, 9), _ELEMENTS)}, 7: _ELEMENTS}
_ID, _RAW_TAG = 3, 7 << 3 | 2
_FIELD_BYTES = 8  # what any field counts for, however short

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_INVALID = "the message is not a valid inference.ModelInferRequest"


def check_outline(body: bytes) -> None:
    """Refuse a serialized ModelInferRequest that has too much besides its tensors' elements."""
    total = 0
    for size in _outline_sizes(memoryview(body), _REQUEST):
        if (total := total + size) > MAX_OUTLINE_BYTES:
            raise InvalidArgument(
                f"the message has more than {MAX_OUTLINE_BYTES} bytes besides tensor data; send fewer tensors, "
                "strings or parameters"
            )


def split_raw(body: bytes) -> tuple[bytes, list[memoryview]]:
    """A serialized ModelInferRequest without its raw_input_contents, and views of those. Parsing copies them twice."""
    fields = list(_fields(memoryview(body)))
    raw = [value for _, value, whole in fields if whole[0] == _RAW_TAG]
    return b"".join(whole for *_, whole in fields if whole[0] != _RAW_TAG) if raw else body, raw


def id_in(body: bytes) -> str:
    """The id of a serialized ModelInferRequest that is refused unparsed. Clients write it among the first fields."""
    with suppress(InvalidArgument):
        for number, value, _ in islice(_fields(memoryview(body)), _ID):
            if number == _ID:
                return str(value, errors="replace")
    return ""


def _outline_sizes(message: memoryview, places: _Places) -> Iterator[int]:
    for number, value, _ in _fields(message):
        inside = places.get(number)
        yield _FIELD_BYTES + (len(value) if inside is None else 0)
        if inside:
            yield from _outline_sizes(value, inside)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, its value, and all of its bytes."""
    position = 0
    while position < len(message):
        tag, start = _varint(message, first := position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _DELIMITED:
            length, start = _varint(message, start)
            position = start + length
        elif wire_type == _VARINT:
            _, position = _varint(message, start)
        elif wire_type in _FIXED_BYTES:
            position = start + _FIXED_BYTES[wire_type]
        else:
            raise InvalidArgument(_INVALID)
        if position > len(message):
            raise InvalidArgument(_INVALID)
        yield number, message[start:position], message[first:position]


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number that begins here, and the position after it."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise InvalidArgument(_INVALID)
