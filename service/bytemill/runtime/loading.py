"""From an ONNX file to a model, by way of the packed cache if there is one."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from bytemill.graph.onnx.files import Content, ModelFiles
from bytemill.runtime.cache import Entry, PackedCache
from bytemill.runtime.cached_network import CachedNetwork, Recompile
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.digests import digest_of
from bytemill.runtime.encoding import decode, encode
from bytemill.runtime.model import Model
from bytemill.runtime.network import Network
from bytemill.tensors import Array


def load(
    path: str | os.PathLike[str],
    cache: PackedCache | None = None,
    external_data: bool = True,
    *,
    precision: str | None = None,
) -> Model:
    """Read, check and pack an ONNX model. Raises UnsupportedModel, listing every node that cannot run.

    With a `cache`, the packed weights are mapped from its folder, and a model that it holds is not parsed again.
    Without `external_data`, a model that refers to another file is refused, and that file is never opened.
    A `precision` applies to a float model that it would narrow. Any other keeps its own.
    """
    return load_files(ModelFiles(path, external_data), cache, precision=precision)


def load_files(
    files: ModelFiles,
    cache: PackedCache | None,
    current_path: Callable[[], Path] | None = None,
    *,
    precision: str | None = None,
) -> Model:
    """As `load`. For a model that may be moved later, `current_path` says where to rebuild a damaged entry from."""
    if cache is None:
        return model_of(_compile(files.blocks, precision))
    path, asked = files.path.absolute(), precision_in_key(precision)

    def recompile() -> tuple[Sequence[str], Compiled]:
        digests, compiled = _compile_and_digest(
            ModelFiles(current_path() if current_path else path, files.external_data), precision
        )
        return [*digests.values(), *asked], compiled

    if found := _find(cache, files, asked):
        return _cached_model_of(found, cache, recompile, from_cache=True)
    digests, compiled = _compile_and_digest(files, precision)
    stored = cache.store([*digests.values(), *asked], encode(compiled), decode)
    if not stored:
        return model_of(compiled)
    if locations := list(digests)[1:]:
        cache.store([digests[None], *asked], encode(locations), decode)
    return _cached_model_of(stored, cache, recompile, from_cache=False)


def load_converted(
    cache: PackedCache, digests_of: Callable[[], Sequence[str]], convert: Callable[[], Compiled]
) -> Model:
    """A model that is cached under the digests of the files that it is converted from.

    Both functions are called again if the entry is damaged while the model is in use.
    """

    def recompile() -> tuple[Sequence[str], Compiled]:
        compiled = convert()
        return digests_of(), compiled

    digests = digests_of()
    if found := cache.find(digests, decode):
        return _cached_model_of(found, cache, recompile, from_cache=True)
    digests_after, compiled = recompile()
    if digests_after == digests and (stored := cache.store(digests, encode(compiled), decode)):
        return _cached_model_of(stored, cache, recompile, from_cache=False)
    return model_of(compiled)


def precision_in_key(precision: str | None) -> list[str]:
    """What an entry's key holds besides the digests of the model's files."""
    return [f"precision {precision}"] if precision else []


def compile_content(content: Content) -> Compiled:
    """Read, check and pack a self-contained ONNX model that is in memory."""
    return _compile(lambda _: content, None)


def model_of(compiled: Compiled) -> Model:
    """The network, behind its front end if its file describes one."""
    image_tower = Network(compiled.image_tower) if compiled.image_tower else None
    return _behind_front_end(Network(compiled), compiled.metadata, image_tower)


def _cached_model_of(entry: Entry[Compiled], cache: PackedCache, recompile: Recompile, from_cache: bool) -> Model:
    tower = partial(CachedNetwork, entry, cache, recompile, from_cache)
    network, image_tower = tower(), tower(is_image_tower=True) if entry.value.image_tower else None
    return _behind_front_end(network, network.read_metadata(), image_tower)


def _behind_front_end(network: Model, metadata: Mapping[str, Array], image_tower: Model | None) -> Model:
    if not metadata:
        return network
    from bytemill.runtime.front_ends import with_front_end  # imports the tokenizer library

    return with_front_end(network, metadata, image_tower)


def _find(cache: PackedCache, files: ModelFiles, asked: list[str]) -> Entry[Compiled] | None:
    """Under its own digest, a model with weight files has only their names: retraining changes just those files."""
    digests = [digest_of(files, None)]
    found = cache.find(digests + asked, decode)
    if found and isinstance(found.value, list):
        found = cache.find(digests + [digest_of(files, location) for location in found.value] + asked, decode)
    return found if found and isinstance(found.value, Compiled) else None


def _compile_and_digest(files: ModelFiles, precision: str | None) -> tuple[dict[str | None, str], Compiled]:
    """The digests are those of the very bytes that were packed, in case a file has changed since."""
    digests: dict[str | None, str] = {}

    def read(location: str | None) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for block in files.blocks(location):
            digest.update(block)
            yield block
        digests[location] = digest.hexdigest()

    return digests, _compile(read, precision)


def _compile(read_file: Callable[[str | None], Content], precision: str | None) -> Compiled:
    from bytemill.runtime.compiling import compile_model  # imports onnx, which a cache hit never needs

    return compile_model(read_file, precision)
