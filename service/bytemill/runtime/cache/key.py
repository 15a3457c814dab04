"""An entry's key: a hash of everything that decides its bytes."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from xxhash import xxh3_128

from bytemill._native import __file__ as native_file
from bytemill.binding import machine

# These only carry requests. Every other module counts, so that a new one cannot be forgotten.
_NO_PART_IN_AN_ENTRY = {"cli", "client", "grpc", "http", "loadtest", "server", "serving", "wire"}
_LIBRARIES = ("numpy", "onnx", "tokenizers")  # they read the weights and a vocabulary, and fold the constants


def key_of(digests: Sequence[str], build: str) -> bytes:
    """The key for a model whose files have these digests."""
    parts = (*digests, build, f"layout {machine.LAYOUT_VERSION}", machine.isa(), os.uname().machine)
    return hashlib.sha256("\n".join(parts).encode()).digest()


@cache
def build_digest() -> str:
    """Names the code that fuses and packs, as it is installed. A version number would miss an edit or a patch."""
    package = Path(__file__).parents[2]
    digest = xxh3_128(Path(native_file).read_bytes())
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package)
        if name.parts[0] not in _NO_PART_IN_AN_ENTRY and path.is_file():
            digest.update(b"\0%b\0%b" % (bytes(name), path.read_bytes()))
    return " ".join((digest.hexdigest(), *map(metadata.version, _LIBRARIES)))
