"""The tensors in a file that `torch.save` wrote, as a zip or in the form from before PyTorch 1.6.

Such a file holds a pickle, which is a program. Python's unpickler is never given it: even with its imports restricted,
that sets attributes, hashes nested tuples and allocates whatever a file asks for. Here `pickletools` only splits the
program into instructions, and those few are followed that a dict of tensors needs. Nothing is imported or called.
"""

import io
import math
import os
import pickletools
import struct
import zipfile
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from bytemill.conversion.sources.stored_tensors import StoredTensor, numpy_type

# A tensor takes some 200 bytes and 30 instructions.
_MOST_BYTES, _MOST_INSTRUCTIONS = 2**23, 2**20
_MOST_AXES, _MOST_ELEMENTS = 8, 2**40
_OLD_MAGIC, _OLD_VERSION = 0x1950A86A20F9469CFC6C, 1001
_ZIP_ENTRY = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field that follow
_ZIP_SIGNATURE = b"PK\3\4"

_STORAGES = {
    f"torch.{name}Storage": dtype
    for name, dtype in {
        "Float": "F32",
        "Half": "F16",
        "BFloat16": "BF16",
        "Double": "F64",
        "Char": "I8",
        "Byte": "U8",
        "Short": "I16",
        "Int": "I32",
        "Long": "I64",
        "Bool": "BOOL",
    }.items()
}
_DICT, _PARAMETER = "collections.OrderedDict", "torch._utils._rebuild_parameter"
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TAKEN = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "REDUCE": 2, "STACK_GLOBAL": 2}


class Forbidden(ValueError):
    """The file is a pickle of something other than tensors."""


class _Name(NamedTuple):
    """Stands for one of the few classes and functions that a file may name."""

    text: str


class _Storage(NamedTuple):
    key: str
    dtype: str
    elements: int

    @property
    def nbytes(self) -> int:
        return self.elements * numpy_type(self.dtype).itemsize


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def pickled_tensors_in(file: BinaryIO) -> dict[str, StoredTensor]:
    """Raises ValueError for a damaged file. Each tensor is certain to lie within the file."""
    size, is_zip = file.seek(0, os.SEEK_END), _read(file, 0, 4) == _ZIP_SIGNATURE
    try:
        views, places = _zipped(file) if is_zip else _old_form(file)
        tensors = {}
        for name, (storage, offset, shape, strides) in views.items():
            start, nbytes = places[storage.key]
            if nbytes != storage.nbytes or start + nbytes > size:
                raise ValueError(f"the data of {name!r:.100} is not all there")
            start += storage._replace(elements=offset).nbytes
            tensor = tensors[name] = StoredTensor(file, start, storage.dtype, shape, strides)
            # With strides that repeat elements, a few bytes could stand for a tensor of any size.
            most = tensor.span or _MOST_ELEMENTS  # NumPy limits even an empty array's other axes
            if offset + tensor.span > storage.elements or math.prod(filter(None, shape)) > most:
                raise ValueError(f"the shape, strides and offset of {name!r:.100} do not fit its data")
        return tensors
    except (LookupError, OverflowError, NotImplementedError, struct.error, zipfile.BadZipFile) as error:
        raise ValueError(f"{error!r:.100}") from None


_Places = dict[str, tuple[int, int]]
"""Where each storage starts in the file, and its bytes."""


def _zipped(file: BinaryIO) -> tuple[dict[str, _View], _Places]:
    places = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            signature, *lengths = _ZIP_ENTRY.unpack(_read(file, entry.header_offset, _ZIP_ENTRY.size))
            if signature != _ZIP_SIGNATURE or entry.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{entry.filename!r:.100} is not stored uncompressed, as PyTorch stores it")
            start = entry.header_offset + _ZIP_ENTRY.size + sum(lengths)
            places[entry.filename.partition("/")[2].removeprefix("data/")] = start, entry.file_size
    if "byteorder" in places and _read(file, *places["byteorder"]) != b"little":
        raise ValueError("its numbers are not little-endian")
    return _views(_unpickle(io.BytesIO(_read(file, *places["data.pkl"])), {})), places


def _old_form(file: BinaryIO) -> tuple[dict[str, _View], _Places]:
    """Five pickles, of which the last lists the storages. Each of those follows, after its number of elements."""
    pickles, storages, places = io.BytesIO(_read(file, 0, _MOST_BYTES)), dict[str, _Storage](), {}
    if _read(file, 0, 1) != b"\x80" or _unpickle(pickles, {}) != _OLD_MAGIC:
        raise ValueError("it does not start as PyTorch's files do")
    match [_unpickle(pickles, storages) for _ in range(4)]:
        case [int(version), {"little_endian": True}, content, list(keys)] if version == _OLD_VERSION:
            start = pickles.tell()
            for storage in (storages[_text(key)] for key in keys):
                if _read(file, start, 8) != storage.elements.to_bytes(8, "little"):
                    raise ValueError(f"storage {storage.key!r:.40} does not have the size that its tensors state")
                places[storage.key] = start + 8, storage.nbytes
                start += 8 + storage.nbytes
            return _views(content), places
    raise ValueError("it is of an unknown version, or its numbers are not little-endian")


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(min(max(start, 0), file.seek(0, os.SEEK_END)))
    return file.read(min(count, _MOST_BYTES))


def _views(content: object) -> dict[str, _View]:
    if not isinstance(content, dict) or not all(isinstance(value, _View) for value in content.values()):
        raise Forbidden("something other than a dict of tensors")
    return content


def _unpickle(program: BinaryIO, storages: dict[str, _Storage]) -> object:
    """Notes each storage that the program names in `storages`."""
    stack: list[Any] = []
    outer: list[list[Any]] = []  # the stack below each mark
    memo: dict[int, object] = {}
    argument: Any
    for instruction, argument, _ in islice(pickletools.genops(program), _MOST_INSTRUCTIONS):
        name, taken = instruction.name, []
        if name in ("TUPLE", "APPENDS", "SETITEMS"):
            taken, stack = stack, outer.pop()
        elif name in _TAKEN:
            taken = [stack.pop() for _ in range(_TAKEN[name])][::-1]
        match name:
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(taken))
            case "MARK":
                outer.append(stack)
                stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "APPEND" | "APPENDS" if isinstance(stack[-1], list):
                stack[-1] += taken
            case "SETITEM" | "SETITEMS" if isinstance(stack[-1], dict):
                stack[-1].update(zip(map(_text, taken[::2]), taken[1::2], strict=True))
            case "BUILD" if isinstance(stack[-2], dict):
                stack.pop()  # a state dict's `_metadata`, which holds its modules' versions
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_named(".".join(map(_text, taken or argument.split(" ")))))
            case "BINPERSID":
                stack.append(storage := _storage(stack.pop()))
                storages[storage.key] = storage
            case "REDUCE":
                stack.append(_built(*taken))
            case "STOP":
                return stack.pop()
            case "PROTO" | "FRAME":
                pass
            case _:
                raise Forbidden(f"the instruction {name}")
    raise ValueError(f"its pickle has more than {_MOST_INSTRUCTIONS:,} instructions")


def _text(value: object) -> str:
    if not isinstance(value, str) or len(value) > 1000:
        raise Forbidden("a name that is not a short string")
    return value


def _named(text: str) -> _Name:
    if text not in (_DICT, _PARAMETER, *_TENSORS, *_STORAGES):
        raise Forbidden(f"{text!r:.100}")
    return _Name(text)


def _storage(reference: object) -> _Storage:
    match reference:
        case ("storage", _Name(kind), key, _, count) | ("storage", _Name(kind), key, _, count, None):
            return _Storage(_text(key), _STORAGES[kind], *_counts((count,)))
    raise Forbidden("a reference to something other than a whole storage")


def _built(function: object, arguments: Any) -> object:
    """What PyTorch would get from the call. A tensor's seventh argument could say that its values are negated."""
    match function, arguments:
        case _Name(name), () if name == _DICT:
            return {}
        case _Name(name), (_View() as tensor, _, _) if name == _PARAMETER:
            return tensor
        case _Name(name), (_Storage() as storage, offset, shape, strides, *_) if name in _TENSORS:
            if len(arguments) <= 6 and len(_counts(shape)) == len(_counts(strides)):
                return _View(storage, _counts((offset,))[0], shape, strides)
    raise Forbidden("a call that builds neither a plain tensor nor a dict")


def _counts(values: Any) -> tuple[int, ...]:
    if type(values) is not tuple or len(values) > _MOST_AXES:
        raise ValueError(f"a tensor's shape and strides must be tuples of up to {_MOST_AXES} numbers")
    if not all(type(value) is int and 0 <= value < _MOST_ELEMENTS for value in values):
        raise ValueError("a size, stride or offset is negative, too large or not an integer")
    return values
