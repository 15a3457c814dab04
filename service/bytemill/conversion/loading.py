"""`bytemill.load`, for every kind of source. A Hugging Face model is converted once, and then mapped from the cache."""

import fcntl
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from xxhash import xxh3_128

from bytemill import runtime
from bytemill.binding import machine
from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.report import Report
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.names import Source, local_path, needs_conversion
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.files import drained
from bytemill.precisions import check_can_narrow, check_precision
from bytemill.runtime import Model, PackedCache
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.digests import digest_of_file
from bytemill.runtime.loading import compile_content, load_converted, precision_in_key

_PIECE_BYTES = 2**25 + 2**20  # glibc gives a block of over 32 MiB back to the system as soon as it is freed


class Overrides(NamedTuple):
    """What a server asks of every model that it loads. Prompts change no weights, so they are set after the cache."""

    precision: str | None = None
    prompts: Mapping[str, str] = MappingProxyType({})
    default_prompt: str | None = None
    only_embedders: bool = False

    def prompt(self, model: Model) -> None:
        """Give the prompts to a model that has just been loaded, if they are for its kind."""
        if not self.prompts and self.default_prompt is None:
            return
        description, front_end = model.description, model.text_front_end
        if not (description and front_end):
            if not self.only_embedders:
                raise UnsupportedModel("prompts are for text models, and this model takes none")
        elif description.kind.endswith("embedder") or not self.only_embedders:
            front_end.settings = front_end.settings.with_prompts(self.prompts, self.default_prompt)
            model.description = description.model_copy(update={"text": front_end.settings})


def load(
    path: Source,
    cache: PackedCache | None = None,
    external_data: bool = True,
    *,
    precision: str | None = None,
    truncate: bool | None = None,
) -> Model:
    """Read, check and pack a model: an ONNX file, a Hugging Face folder, or `hf://owner/name[@revision]`.

    Raises UnsupportedModel, listing every node or naming the setting that cannot run.

    `precision` is int8, int16, float16 or float32. By default an ONNX file keeps its own, and a Hugging Face model gets
    `convert`'s. int16 suits any float model, and needs no samples.
    With a `cache`, the packed weights are mapped from its folder, and a model that it holds is not parsed again.
    A Hugging Face model is always cached: by default in `bytemill serve`'s folder.
    Without `external_data`, a model that refers to another file is refused, and that file is never opened.
    A text that is past the model's token limit is refused, or cut with `truncate`, whose default is BYTEMILL_TRUNCATE.
    """
    check_precision(precision)
    truncate = truncates_by_default() if truncate is None else truncate
    if not external_data or not needs_conversion(path):
        model = runtime.load(path, cache, external_data, precision=precision)
        check_can_narrow(model.precision, precision or model.precision)
    else:
        model = load_folder(local_path(path), cache or default_cache(), precision=precision)
    return model.truncating() if truncate else model


def truncates_by_default() -> bool:
    if not (value := os.environ.get("BYTEMILL_TRUNCATE", "").strip()):
        return False
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InvalidArgument(f"BYTEMILL_TRUNCATE is {value[:40]!r}; it must be 1 or 0") from None


def default_cache() -> PackedCache:
    import platformdirs

    folder = os.environ.get("BYTEMILL_CACHE_DIR") or platformdirs.user_cache_path("bytemill")
    return PackedCache(Path(folder).expanduser().absolute())


def load_folder(
    root: Path,
    cache: PackedCache,
    *,
    precision: str | None = None,
    in_child: bool = False,
    progress: Progress = no_progress,
    converted: Callable[[Report], object] = lambda _: None,
) -> Model:
    """Load a Hugging Face folder. This never downloads, not even to rebuild a lost cache entry.

    If the cache lacks the model, it is converted, perhaps `in_child`, and `converted` is given the report.
    """
    from bytemill.conversion.child import call_in_child
    from bytemill.conversion.recognition import recognize
    from bytemill.conversion.text_folders import TextFolder

    root = root.absolute()

    def digests() -> list[str]:
        model = recognize(folder := Folder(root))
        chat = model.modules.chat if isinstance(model, TextFolder) else None  # the folder's name can choose it
        return [
            f"converted from {folder.hub_name} at {folder.commit}",
            *(_digest(folder, name) for name in model.files),
            *([chat.template] if chat else []),
            *precision_in_key(precision),
        ]

    def convert() -> Compiled:
        if in_child:
            report, *chunks = call_in_child(_convert, root, precision, progress=progress, threads=machine.threads())
        else:
            report, *chunks = _convert(root, precision, progress)
        converted(report)
        return compile_content(drained(chunks))

    with _taking_turns(root):
        return load_converted(cache, digests, convert)


def prepare(
    source: Source, cache_dir: Path, cache_size: int, overrides: Overrides, progress: Progress
) -> tuple[Path, Report | None]:
    """Download, convert and pack a model, each only if need be. Gives its folder, and the report of any conversion."""
    root, reports = local_path(source, progress), list[Report]()
    cache = PackedCache(cache_dir, cache_size)
    overrides.prompt(
        load_folder(root, cache, precision=overrides.precision, progress=progress, converted=reports.append)
    )
    return root, next(iter(reports), None)


def _convert(root: Path, precision: str | None, progress: Progress) -> Iterator[Any]:
    """The report, and then the file in pieces, which are bytes so that they can be pickled."""
    from bytemill.conversion.options import Options
    from bytemill.conversion.pipeline import convert_path  # imports onnx, which a cache hit never needs

    chunks, report = convert_path(root, Options(precision=precision), progress)
    gc.collect()  # the draft holds weights too, and its stages hold it
    yield report
    for chunk in drained(chunks):
        yield from (bytes(chunk[start : start + _PIECE_BYTES]) for start in range(0, len(chunk), _PIECE_BYTES))


def _digest(folder: Folder, name: str) -> str:
    """Every start reads the weights for this. A quick hash will do: no folder is an upload, made to match another."""
    with folder.open(name) as file:
        return f"{name} {digest_of_file(file, xxh3_128)}"


@contextmanager
def _taking_turns(root: Path) -> Iterator[None]:
    """Of several workers that want one model, the first converts it and the others then find it in the cache."""
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems cannot lock a folder, and then each does the work
            descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
