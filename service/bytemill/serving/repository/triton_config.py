"""The parts of Triton's model configuration that Bytemill honours, from `config.pbtxt` or from JSON."""

import re
import reprlib
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from bytemill.errors import InvalidArgument
from bytemill.serving.repository.interface import Interface, TensorConfig
from bytemill.tensors import Shape

CONFIG_FILE = "config.pbtxt"
_UNDERSTOOD = {"name", "backend", "platform", "version_policy", "default_model_filename", "max_batch_size"}
# ONNX Runtime's names, and those in our own /config, which a client may send back to the load route.
_ONNX = {"backend": ("onnxruntime", "bytemill"), "platform": ("onnxruntime_onnx", "onnx_onnxv1")}
_FORMATS = ("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW")  # in the order of their numbers
_TOKEN = re.compile(r"""#[^\n]*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S)""")
_CLOSERS = {"{": "}", "<": ">"}


class VersionPolicy(NamedTuple):
    """The versions to serve: the `latest` few, the `specific` ones, or with neither set, all."""

    latest: int | None = None
    specific: tuple[int, ...] | None = None

    def lists(self, number: int) -> bool:
        """False if the policy names specific versions, and this is not one of them."""
        return self.specific is None or number in self.specific

    def as_config(self) -> dict[str, Any]:
        """The policy in Triton's JSON form."""
        if self.specific is not None:
            return {"specific": {"versions": list(self.specific)}}
        return {"latest": {"num_versions": self.latest}} if self.latest else {"all": {}}


class TritonConfig(NamedTuple):
    """What a configuration asks for, and the keys in it that have no effect."""

    policy: VersionPolicy = VersionPolicy()
    model_filename: str | None = None
    interface: Interface = Interface()
    other_backend: str | None = None  # set if it asks for a backend that we do not stand in for
    infers_backend: bool = False  # it leaves Triton to choose the backend by the names of the model's files
    states_policy: bool = False
    ignored_keys: tuple[str, ...] = ()


def parse_config_text(text: str) -> TritonConfig:
    """Read protobuf's text format."""
    tokens = deque(token for token in _TOKEN.findall(text) if token)
    try:
        return parse_config(_message(tokens, closer=None))
    except (IndexError, RecursionError):
        raise InvalidArgument("it ends inside a value or a bracket") from None


def parse_config(fields: Mapping[str, Any]) -> TritonConfig:
    """Read a configuration from protobuf's JSON form. Any value may also be wrapped in a list."""
    interface, filename = _interface(fields), _file_name(fields, "default_model_filename")
    policy = _one(fields, "version_policy")
    in_effect = _UNDERSTOOD | ({"output"} if interface.label_files else set())
    if interface.max_batch_size is not None:
        in_effect |= {"input", "output"}
    return TritonConfig(
        _policy(policy),
        filename,
        interface,
        other_backend=_other_backend(fields),
        infers_backend=not (filename or any(_one(fields, key) for key in _ONNX)),
        states_policy=policy is not None,
        ignored_keys=tuple(sorted(set(fields) - in_effect - set(map(_camel_case, in_effect)))),
    )


def _other_backend(fields: Mapping[str, Any]) -> str | None:
    for key, accepted in _ONNX.items():
        if (value := _one(fields, key)) and value not in accepted:
            return f"asks for the {key} {reprlib.repr(value)}, but only models for {accepted[0]!r} are served"
    return None


def _interface(fields: Mapping[str, Any]) -> Interface:
    inputs, outputs = (
        {str(_one(tensor, "name")): tensor for tensor in _all(fields, key) if isinstance(tensor, dict)}
        for key in ("input", "output")
    )
    labels = {name: file for name, output in outputs.items() if (file := _file_name(output, "label_filename"))}
    if (max_batch_size := _one(fields, "max_batch_size")) is None:
        return Interface(label_files=labels)
    return Interface(
        _integer("max_batch_size", max_batch_size),
        {name: _tensor(tensor) for name, tensor in inputs.items()},
        {name: _tensor(tensor) for name, tensor in outputs.items()},
        labels,
    )


def _tensor(fields: Mapping[str, Any]) -> TensorConfig:
    reshape, layout = _one(fields, "reshape"), _one(fields, "format")
    if not isinstance(reshape, dict | None):
        raise InvalidArgument(f"reshape is {reprlib.repr(reshape)}, but must hold a shape")
    if str(layout) in ("0", "1", "2"):
        layout = _FORMATS[int(layout)]
    if layout not in (None, *_FORMATS):
        raise InvalidArgument(f"format is {reprlib.repr(layout)}, but must be one of {', '.join(_FORMATS)}")
    return TensorConfig(_shape(fields, "dims") or None, None if reshape is None else _shape(reshape, "shape"), layout)


def _shape(fields: Mapping[str, Any], key: str) -> Shape:
    return tuple(-1 if size in (-1, "-1") else _integer(key, size) for size in _all(fields, key))


def _policy(fields: object) -> VersionPolicy:
    if isinstance(fields, dict):
        fields = {kind: choice for kind, choice in fields.items() if choice is not None}
    if fields is None or fields == {}:
        return VersionPolicy()
    if isinstance(fields, dict) and len(fields) == 1:
        (kind,) = fields
        if kind in ("all", "latest", "specific") and isinstance(choice := _one(fields, kind), dict):
            if kind == "all":
                return VersionPolicy()
            if kind == "latest":
                return VersionPolicy(latest=max(1, _integer("version_policy", _one(choice, "num_versions") or 1)))
            return VersionPolicy(specific=tuple(_integer("version_policy", one) for one in _all(choice, "versions")))
    raise InvalidArgument(f"version_policy is {reprlib.repr(fields)}, but must hold one of all, latest and specific")


def _integer(key: str, value: object) -> int:
    """Protobuf's JSON may write an integer as a string, or with a fraction of zero."""
    if not (digits := re.fullmatch(r"([0-9]{1,18})(\.0+)?", str(value))):
        raise InvalidArgument(f"{key} holds {reprlib.repr(value)} where a whole number belongs")
    return int(digits[1])


def _file_name(fields: Mapping[str, Any], key: str) -> str | None:
    name = _one(fields, key)
    if name and not (isinstance(name, str) and re.fullmatch(r"[^/\0.][^/\0]{0,200}", name)):
        raise InvalidArgument(f"{key} is {reprlib.repr(name)}, but must be a file's name with no folder")
    return name or None


def _all(fields: Mapping[str, Any], key: str) -> list[Any]:
    """A field's values. Protobuf's JSON spells each key in either of two ways, and writes an unset field as null."""
    spellings = [spelling for spelling in {key, _camel_case(key)} if fields.get(spelling) is not None]
    if len(spellings) > 1:
        raise InvalidArgument(f"{key} and {_camel_case(key)} are the same key; give only one of them")
    value = fields[spellings[0]] if spellings else []
    return value if isinstance(value, list) else [value]


def _camel_case(key: str) -> str:
    first, *others = key.split("_")
    return first + "".join(map(str.capitalize, others))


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
