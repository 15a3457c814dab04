"""The settings in one of a folder's JSON files, read with their types checked."""

import math
import reprlib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from bytemill.errors import UnsupportedModel

T = TypeVar("T")

_TYPE_NAMES = {bool: "true or false", str: "a string", list: "a list", dict: "an object"}


class UnsupportedVariant(UnsupportedModel):
    """The folder is sound, but asks for something that is not implemented. Its own library could load it."""


class Config:
    """Every error names the file and the setting. A null counts as left out, and then `default` applies."""

    def __init__(self, file: str, values: object) -> None:
        if not isinstance(values, dict):
            raise UnsupportedModel(f"{file} must hold a JSON object")
        self.file = file
        self.with_nulls: dict[str, Any] = values
        self.values: dict[str, Any] = {key: value for key, value in values.items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get(self, key: str, default: T) -> T:
        """A flag, string, list or object: whichever `default` is."""
        value = self.values.get(key, default)
        if not isinstance(value, type(default)):
            raise self.invalid(key, _TYPE_NAMES[type(default)])
        return value

    def section(self, key: str) -> "Config":
        return Config(f"{key!s:.100} in {self.file}", self.values.get(key, {}))

    def with_defaults(self, defaults: Mapping[str, object]) -> "Config":
        return Config(self.file, {**defaults, **self.values})

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self.values.get(key, default)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or value < least:
            raise self.invalid(key, f"an integer of at least {least}")
        return value

    def counts(self, key: str, default: list[int]) -> list[int]:
        values = self.get(key, default)
        if not values or not all(type(value) is int and value > 0 for value in values):
            raise self.invalid(key, "a list of integers of at least 1")
        return values

    def size(self, key: str, default: int | None = None) -> tuple[int, int]:
        """A height and a width: one number for both, two in a list, or an object that names them."""
        value = self.values.get(key)
        if isinstance(value, list) and len(value) == 2:
            value = {"height": value[0], "width": value[1]}
        if not isinstance(value, dict):
            return self.count(key, default), self.count(key, default)
        sides = Config(f"{key} in {self.file}", value)
        return sides.count("height"), sides.count("width")

    def number(self, key: str, default: float) -> float:
        value = self.values.get(key, default)
        if type(value) not in (int, float) or not 0 < value < 1e38 or not math.isfinite(value):
            raise self.invalid(key, "a number above 0")
        return float(value)

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        value = self.get(key, default)
        if value not in choices:
            raise self.unsupported(key, f"it must be one of {', '.join(choices)}")
        return value

    def require(self, usual: Mapping[str, object]) -> None:
        """Refuse any of these settings that has another value than the one implemented. For None, any empty value."""
        for key, value in usual.items():
            if key in self.values and (self.values[key] if value is None else self.values[key] != value):
                raise self.unsupported(key)

    def refuse_others(self, known: Collection[str]) -> None:
        """Refuse any setting that is not known, unless it is empty or switched off."""
        self.require({key: None for key in self.values if key not in known})

    def unsupported(self, key: str, remedy: str = "") -> UnsupportedVariant:
        setting = f"{self.file} sets {key!r:.100} to {self._shown(key)}, which is not supported"
        return UnsupportedVariant(f"{setting}; {remedy}" if remedy else setting)

    def invalid(self, key: str, wanted: str) -> UnsupportedModel:
        found = self._shown(key) if key in self.values else "missing"
        return UnsupportedModel(f"{key!r:.100} in {self.file} is {found}; it must be {wanted}")

    def _shown(self, key: str) -> str:
        value = self.values.get(key)
        return f"{value!r:.100}" if isinstance(value, str) else reprlib.repr(value)
