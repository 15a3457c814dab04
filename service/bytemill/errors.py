"""The exception tree. A message says what was wrong and what is wanted."""

from typing import Any


class Error(Exception):
    """The base of every error that Bytemill raises on purpose."""


class InvalidArgument(Error, ValueError):
    """An argument, tensor or setting cannot be used as given."""


class WrongDtype(InvalidArgument):
    """An input has the wrong element type. It keeps both types, so that a server can name them as its protocol does."""

    def __init__(self, name: str, given: Any, wanted: Any) -> None:
        super().__init__(name, given, wanted)
        self.name, self.given, self.wanted = name, given, wanted

    def __str__(self) -> str:
        return f"input {self.name!r} has dtype {self.given}; it must be {self.wanted}"


class UnsupportedModel(Error):
    """A model file is damaged, or holds something that Bytemill cannot run."""


class LimitExceeded(Error):
    """The request is valid, but needs more memory or work than is allowed."""


class TextLimit(LimitExceeded):
    """There are too many texts, or one is too long. Text APIs count that as invalid, not as too large."""


class BadField(InvalidArgument):
    """One field of a request is wrong. Some APIs report its name apart from the message."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class EmptyInput(BadField):
    """A request to a text model holds no text."""
