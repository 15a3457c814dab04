"""The one place where an error becomes a status, and a cause in the metrics."""

from typing import NamedTuple

from bytemill.errors import Error, InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.serving.errors import CallerLeft, DeadlineExceeded, DiskFull, NotFound, Overloaded, ReadOnly, Unavailable


class Unauthorized(Error):
    """The request has no token, or a wrong one."""


class Forbidden(Error):
    """No token that the request could carry would do, or its token is not the admin's."""


class Stalled(Error):
    """The client stopped sending in the middle of a request."""


class WrongMethod(Error):
    """The route exists, but not for this method."""

    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"this route does not take {method}; use {allowed}")
        self.allowed = allowed


class Refusal(NamedTuple):
    """How an error is answered and counted."""

    status: int
    cause: str
    message: str
    headers: list[tuple[bytes, bytes]]


_STATUSES: dict[type[BaseException], tuple[int, str]] = {
    InvalidArgument: (400, "invalid"),
    UnsupportedModel: (400, "invalid"),
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "unauthorized"),
    ReadOnly: (403, "unauthorized"),
    NotFound: (404, "not_found"),
    WrongMethod: (405, "invalid"),
    Stalled: (408, "timeout"),
    LimitExceeded: (413, "too_large"),
    CallerLeft: (499, "client_left"),  # only ever logged
    Unavailable: (503, "unavailable"),
    Overloaded: (503, "overloaded"),
    DeadlineExceeded: (503, "timeout"),
    DiskFull: (507, "storage"),
}


def refusal_for(error: BaseException) -> Refusal:
    """Anything that is not one of ours is a bug, and its text stays in the log."""
    if isinstance(error, MemoryError):
        error = LimitExceeded("the server has too little memory for this request; send smaller inputs")
    known = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), None)
    if known is None:
        return Refusal(500, "internal", "the server failed; its log has the details, under this X-Request-Id", [])
    status, cause = known
    headers = []
    if status == 503:
        headers.append((b"retry-after", b"1"))
    elif status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, WrongMethod):
        headers.append((b"allow", error.allowed.encode()))
    return Refusal(status, cause, str(error), headers)
