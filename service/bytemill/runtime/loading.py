"""`bytemill.load`: from a file to a model, by way of the packed cache if there is one."""

import hashlib
import os
from collections.abc import Callable, Sequence

from bytemill.graph.files import ModelFiles
from bytemill.runtime.cache import PackedCache
from bytemill.runtime.digests import digest_of
from bytemill.runtime.encoding import decode, encode
from bytemill.runtime.model import Compiled, Model


def load(path: str | os.PathLike[str], cache: PackedCache | None = None, external_data: bool = True) -> Model:
    """Read, check and pack an ONNX model. Raises UnsupportedModel, listing every node that cannot run.

    With a `cache`, the packed weights are mapped from its folder, and a model that it holds is not parsed again.
    Without `external_data`, a model that refers to another file is refused, and that file is never opened.
    """
    files = ModelFiles(path, external_data)
    if cache is None:
        return model_of(_compile(files.read))
    if found := _find(cache, files):
        return model_of(found, from_cache=True)
    # The entry is named after the very bytes that were packed, in case a file has changed since.
    digests: dict[str | None, str] = {}

    def read(location: str | None) -> bytes:
        content = files.read(location)
        digests[location] = hashlib.sha256(content).hexdigest()
        return content

    compiled = _compile(read)
    stored = cache.put(list(digests.values()), encode(compiled), decode)
    if stored and (locations := list(digests)[1:]):
        cache.put([digests[None]], encode(locations), decode)
    return model_of(stored or compiled)


def compile_content(content: bytes) -> Compiled:
    """Read, check and pack a self-contained ONNX model that is in memory."""
    return _compile(lambda _: content)


def find_converted(cache: PackedCache, digests: Sequence[str]) -> Compiled | None:
    """The model that `store_converted` kept for source files with these digests."""
    found = cache.get(digests, decode)
    return found if isinstance(found, Compiled) else None


def store_converted(cache: PackedCache, digests: Sequence[str], compiled: Compiled) -> Compiled:
    """Keep a model under the digests of the files that it was converted from, and map it if that succeeds."""
    return cache.put(digests, encode(compiled), decode) or compiled


def model_of(compiled: Compiled, from_cache: bool = False) -> Model:
    """The network, behind its front end if its file describes one."""
    network = Model(compiled, from_cache)
    if not compiled.metadata:
        return network
    from bytemill.runtime.front_ends import with_front_end  # imports the tokenizer library

    return with_front_end(network, compiled.metadata)


def _find(cache: PackedCache, files: ModelFiles) -> Compiled | None:
    """Under its own digest, a model with weight files has only their names: retraining changes just those files."""
    digests = [digest_of(files, None)]
    found = cache.get(digests, decode)
    if isinstance(found, list):
        found = cache.get(digests + [digest_of(files, location) for location in found], decode)
    return found if isinstance(found, Compiled) else None


def _compile(read_file: Callable[[str | None], bytes]) -> Compiled:
    from bytemill.runtime.compiling import compile_model  # imports onnx, which a cache hit never needs

    return compile_model(read_file)
