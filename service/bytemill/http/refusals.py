"""A failure as an HTTP reply, with an error body in the form of its API."""

import json
from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel

from bytemill.errors import TextLimit
from bytemill.http import schemas
from bytemill.serving.errors import WrongMethod
from bytemill.serving.failures import Failure


class ErrorForm(NamedTuple):
    """How one API words its errors.

    `write` is given a failure and the usual status for it. It returns the status to send, which may be one of
    `own_statuses`, and a document that fits `schema`. Most APIs for text count too many texts, or too long a one, as
    invalid and not as too large: `text_limit_status` is the usual status for that.
    """

    schema: type[BaseModel]
    write: Callable[[Failure, int], tuple[int, object]]
    own_statuses: tuple[int, ...] = ()
    text_limit_status: int = 400

    def render(self, failure: Failure) -> tuple[int, bytes]:
        """The status and the body, which is ASCII because a message may quote text that is not valid Unicode."""
        usual = self.text_limit_status if isinstance(failure.error, TextLimit) else failure.http_status
        status, document = self.write(failure, usual)
        return status, json.dumps(document).encode()


PLAIN_ERRORS = ErrorForm(schemas.Refusal, lambda failure, status: (status, {"error": failure.message}))
PROTOCOL_ERRORS = PLAIN_ERRORS._replace(text_limit_status=413)


def headers_for(failure: Failure, status: int) -> list[tuple[bytes, bytes]]:
    """The headers that HTTP wants with a refusal."""
    if status in (429, 503):
        return [(b"retry-after", b"1")]
    if status == 401:
        return [(b"www-authenticate", b"Bearer")]
    return [(b"allow", failure.error.allowed.encode())] if isinstance(failure.error, WrongMethod) else []
