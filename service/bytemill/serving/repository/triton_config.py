"""The parts of Triton's model configuration that Bytemill honours, from `config.pbtxt` or from JSON."""

import re
import reprlib
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from bytemill.errors import InvalidArgument

CONFIG_FILE = "config.pbtxt"
_UNDERSTOOD = {"name", "version_policy", "default_model_filename"}
_TOKEN = re.compile(r"""#[^\n]*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S)""")
_CLOSERS = {"{": "}", "<": ">"}


class VersionPolicy(NamedTuple):
    """The versions to serve: the `latest` few, the `specific` ones, or with neither set, all."""

    latest: int | None = None
    specific: tuple[int, ...] | None = None

    def as_config(self) -> dict[str, Any]:
        """The policy in Triton's JSON form."""
        if self.specific is not None:
            return {"specific": {"versions": list(self.specific)}}
        return {"latest": {"num_versions": self.latest}} if self.latest else {"all": {}}


class TritonConfig(NamedTuple):
    """What a configuration asks for, and the keys in it that have no effect."""

    policy: VersionPolicy = VersionPolicy()
    model_filename: str | None = None
    label_files: tuple[tuple[str, str], ...] = ()  # (output, file name)
    ignored_keys: tuple[str, ...] = ()


def parse_config_text(text: str) -> TritonConfig:
    """Read protobuf's text format."""
    tokens = deque(token for token in _TOKEN.findall(text) if token)
    try:
        return parse_config(_message(tokens, closer=None))
    except (IndexError, RecursionError):
        raise InvalidArgument("it ends inside a value or a bracket") from None


def parse_config(fields: Mapping[str, Any]) -> TritonConfig:
    """Read a configuration from its JSON form. Any value may also be wrapped in a list."""
    outputs = [output for output in _all(fields, "output") if isinstance(output, dict)]
    labels = ((str(_one(output, "name")), _file_name(output, "label_filename")) for output in outputs)
    label_files = tuple((output, file) for output, file in labels if file)
    return TritonConfig(
        _policy(_one(fields, "version_policy")),
        _file_name(fields, "default_model_filename"),
        label_files,
        tuple(sorted(set(fields) - _UNDERSTOOD - ({"output"} if label_files else set()))),
    )


def _policy(fields: object) -> VersionPolicy:
    if fields is None or fields == {}:
        return VersionPolicy()
    if isinstance(fields, dict) and len(fields) == 1:
        (kind,) = fields
        if isinstance(choice := _one(fields, kind), dict):
            if kind == "all":
                return VersionPolicy()
            if kind == "latest":
                return VersionPolicy(latest=max(1, _integer(_one(choice, "num_versions") or 1)))
            if kind == "specific":
                return VersionPolicy(specific=tuple(map(_integer, _all(choice, "versions"))))
    raise InvalidArgument(f"version_policy is {reprlib.repr(fields)}, but must hold one of all, latest and specific")


def _integer(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)):
        raise InvalidArgument(f"version_policy holds {reprlib.repr(value)} where a whole number belongs")
    return int(str(value))


def _file_name(fields: Mapping[str, Any], key: str) -> str | None:
    name = _one(fields, key)
    if name and not (isinstance(name, str) and re.fullmatch(r"[^/\0.][^/\0]{0,200}", name)):
        raise InvalidArgument(f"{key} is {reprlib.repr(name)}, but must be a file's name with no folder")
    return name or None


def _all(fields: Mapping[str, Any], key: str) -> list[Any]:
    value = fields.get(key, [])
    return value if isinstance(value, list) else [value]


def _one(fields: Mapping[str, Any], key: str) -> Any:
    return next(reversed(_all(fields, key)), None)


def _message(tokens: deque[str], closer: str | None) -> dict[str, list[Any]]:
    """Parse fields up to `closer`. Without a schema any field may be repeated, so each maps to a list."""
    fields: dict[str, list[Any]] = {}
    while (key := tokens.popleft() if tokens or closer else None) != closer:
        if key in (",", ";"):
            continue
        if key is None or not key.isidentifier():
            raise InvalidArgument(f"it has {reprlib.repr(key)} where a field's name belongs")
        if tokens[0] == ":":
            tokens.popleft()
        fields.setdefault(key, []).extend(_values(tokens))
    return fields


def _values(tokens: deque[str]) -> list[Any]:
    token = tokens.popleft()
    if token in _CLOSERS:
        return [_message(tokens, _CLOSERS[token])]
    if token == "[":
        values = []
        while tokens[0] != "]":
            values += _values(tokens)
            if tokens[0] == ",":
                tokens.popleft()
        tokens.popleft()
        return values
    if _is_quoted(token):
        text = token[1:-1]
        while tokens and _is_quoted(tokens[0]):
            text += tokens.popleft()[1:-1]
        return [text]
    if not re.match(r"[\w.+-]", token):
        raise InvalidArgument(f"it has {token!r} where a value belongs")
    return [token]


def _is_quoted(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'"
