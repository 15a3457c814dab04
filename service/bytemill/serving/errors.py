"""Why a valid request may still get no answer."""

from bytemill.errors import Error, InvalidArgument, LimitExceeded


class NotFound(Error):
    """There is no such model or version."""


class NoRoute(NotFound):
    """The server has no such route, or gRPC method."""


class WrongMethod(InvalidArgument):
    """The route exists, but not for this HTTP method."""

    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"this route does not take {method}; use {allowed}")
        self.allowed = allowed


class Unavailable(Error):
    """The model, or the whole server, is not serving now."""


class Unreadable(Unavailable):
    """A look at the disk failed, so nothing is known of what it holds."""


class StillChanging(Unavailable):
    """A version's files are still being written."""


class ModelTooLarge(LimitExceeded):
    """A model is past one of the server's limits, whatever it is asked. That is not the caller's fault."""


class Overloaded(Error):
    """The server already holds as many requests or bytes as it may."""


class DeadlineExceeded(Error):
    """The request's own timeout passed."""


class CallerLeft(Error):
    """The client stopped waiting."""


class ReadOnly(Error):
    """The repository, or this model in it, cannot be changed."""


class DiskFull(Error):
    """The repository's disk has no room."""


class Unauthorized(Error):
    """The request has no token, or a wrong one."""


class Forbidden(Error):
    """No token that the request could carry would do, or its token is not the admin's."""


class Stalled(Error):
    """The client stopped sending in the middle of a request."""
