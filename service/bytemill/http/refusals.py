"""The one place where a failure becomes an HTTP status, and an error body in the form of its API."""

import json
from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel

from bytemill.errors import InvalidArgument, LimitExceeded, TextLimit, UnsupportedModel
from bytemill.http import schemas
from bytemill.serving import errors
from bytemill.serving.failures import Failure


class WrongMethod(InvalidArgument):
    """The route exists, but not for this method."""

    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"this route does not take {method}; use {allowed}")
        self.allowed = allowed


_STATUSES: dict[type[BaseException], int] = {
    InvalidArgument: 400,
    UnsupportedModel: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.ReadOnly: 403,
    errors.NotFound: 404,
    WrongMethod: 405,
    errors.Stalled: 408,
    LimitExceeded: 413,
    errors.CallerLeft: 499,  # only ever logged
    errors.Unavailable: 503,
    errors.Overloaded: 503,
    errors.DeadlineExceeded: 503,
    errors.DiskFull: 507,
}


class ErrorForm(NamedTuple):
    """How one API words its errors.

    `write` is given a failure and the usual status for it. It returns the status to send, which may be one of
    `own_statuses`, and a document that fits `schema`.
    """

    schema: type[BaseModel]
    write: Callable[[Failure, int], tuple[int, object]]
    own_statuses: tuple[int, ...] = ()

    def render(self, failure: Failure) -> tuple[int, bytes]:
        """The status and the body, which is ASCII because a message may quote text that is not valid Unicode."""
        usual = next((_STATUSES[kind] for kind in type(failure.error).__mro__ if kind in _STATUSES), 500)
        status, document = self.write(failure, usual)
        return status, json.dumps(document).encode()


PROTOCOL_ERRORS = ErrorForm(schemas.Refusal, lambda failure, status: (status, {"error": failure.message}))
# The same body, for APIs that count too many texts, or too long a one, as invalid.
PLAIN_ERRORS = ErrorForm(
    schemas.Refusal,
    lambda failure, status: (400 if isinstance(failure.error, TextLimit) else status, {"error": failure.message}),
)


def headers_for(failure: Failure, status: int) -> list[tuple[bytes, bytes]]:
    """The headers that HTTP wants with a refusal."""
    if status in (429, 503):
        return [(b"retry-after", b"1")]
    if status == 401:
        return [(b"www-authenticate", b"Bearer")]
    return [(b"allow", failure.error.allowed.encode())] if isinstance(failure.error, WrongMethod) else []
