"""From the arguments of `bytemill serve` to a repository and the models beside it, ready before the server listens."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bytemill.cli.progress import shown_progress
from bytemill.conversion.child import call_in_child
from bytemill.conversion.loading import prepare
from bytemill.conversion.sources.names import default_name, missing_source, parse_hub_name
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.serving.names import check_name, name_like
from bytemill.serving.repository.hugging_face import settings_file
from bytemill.serving.repository.layout import own_model
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry import logs


class _Source(NamedTuple):
    """A folder of models has no `name`. `path` may still be an `hf://` name."""

    name: str | None
    path: Path


def with_sources(settings: Settings, arguments: Sequence[str]) -> Settings:
    """Settings in which no `hf://` name is left, so that the server itself cannot download.

    The repository is the one folder of models among the arguments. Without one it is the first, and takes no uploads.
    """
    arguments = arguments or [str(settings.repository)]
    if settings.model_name and arguments[1:]:
        raise InvalidArgument("--model-name is for one model; name each of several with NAME=SOURCE")
    sources = [_parsed(argument, settings, is_alone=not arguments[1:]) for argument in arguments]
    names = [source.name for source in sources]
    if names.count(None) > 1:
        raise InvalidArgument("only one source may be a folder of models; name a folder of one model with NAME=FOLDER")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidArgument(f"two sources would be called {twice[0]!r}; give one another name, with NAME=SOURCE")
    paths = {name: _prepared(path, settings, is_alone=not sources[1:]) for name, path in sources}
    own = None if None in paths else names[0]
    changes: dict[str, object] = {
        "repository": paths.pop(own),
        "model_name": own or settings.model_name,
        "sources": paths,
    }
    in_order = (*settings.default_model, *filter(None, names if sources[1:] else ()))
    return settings.model_copy(update=changes | {"default_model": in_order})


def _parsed(argument: str, settings: Settings, is_alone: bool) -> _Source:
    name, equals, rest = argument.partition("=")
    is_named = equals and "/" not in name and not os.path.lexists(argument)
    if is_named and not rest:
        raise InvalidArgument(f"{argument!r} must be NAME=SOURCE")
    given, source = (check_name(name), rest) if is_named else (None, argument)
    path = Path(source)
    if not parse_hub_name(source):
        if not (path := path.expanduser().absolute()).exists():
            _make_repository(path, source, settings, may_be_new=is_alone and not given)
        if own_model(path, given) is None:
            if given:
                raise InvalidArgument(f"{source} holds no model, or several; give a folder of models without {given}=")
            return _Source(None, path)
    return _Source(given or settings.model_name or name_like(default_name(path)), path)


def _make_repository(path: Path, source: str, settings: Settings, may_be_new: bool) -> None:
    was_typed = "repository" in settings.model_fields_set
    if not may_be_new or (was_typed and (path.suffix == ".onnx" or not path.parent.is_dir())):
        raise missing_source(source, "a folder of models, or an ONNX file")
    path.mkdir(parents=True, exist_ok=True)
    if was_typed:  # it may be a typing error
        logs.warning("the repository did not exist, so it was made empty", path=path)


def _prepared(source: Path, settings: Settings, is_alone: bool) -> Path:
    """Put a Hugging Face model in the cache, and give its folder. A child does the work, to keep the server small."""
    if not parse_hub_name(source) and not settings_file(source):
        return source
    title = str(parse_hub_name(source) or source)
    former = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # a container's first process would ignore it
    try:
        with shown_progress(logs.info) as progress:
            arguments = source, settings.cache_dir, settings.cache_size, settings.overrides(is_alone)
            folder, report = call_in_child(prepare, *arguments, progress=progress, threads=settings.threads)
    except UnsupportedModel as error:
        raise error if is_alone else UnsupportedModel(f"{title}: {error}") from None
    finally:
        signal.signal(signal.SIGTERM, former)
        logs.flush()
    if report:
        logs.info("converted", source=title, result="; ".join(report.lines()))
    return folder
