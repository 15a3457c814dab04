"""The exception tree. A message says what was wrong and what is wanted."""


class Error(Exception):
    """The base of every error that Bytemill raises on purpose."""


class InvalidArgument(Error, ValueError):
    """An argument, tensor or setting cannot be used as given."""


class UnsupportedModel(Error):
    """A model file is damaged, or holds something that Bytemill cannot run."""


class LimitExceeded(Error):
    """The request is valid, but needs more memory or work than is allowed."""
