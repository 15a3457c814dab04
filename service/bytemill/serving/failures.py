"""The one place where an exception becomes a cause in the metrics, and a message that a client may read."""

from typing import NamedTuple

from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel, WrongDtype
from bytemill.serving import errors
from bytemill.serving.telemetry import logs
from bytemill.wire import datatype_of

_CAUSES: dict[type[BaseException], str] = {
    InvalidArgument: "invalid",
    UnsupportedModel: "invalid",
    errors.Unauthorized: "unauthorized",
    errors.Forbidden: "unauthorized",
    errors.ReadOnly: "unauthorized",
    errors.NotFound: "not_found",
    LimitExceeded: "too_large",
    errors.ModelTooLarge: "unavailable",
    errors.Unavailable: "unavailable",
    errors.Overloaded: "overloaded",
    errors.DeadlineExceeded: "timeout",
    errors.Stalled: "timeout",
    errors.CallerLeft: "client_left",
    errors.DiskFull: "storage",
}


class Failure(NamedTuple):
    """Why a request has no answer. Each transport picks its status from the type of `error`."""

    error: BaseException
    cause: str  # one of the ledger's CAUSES
    message: str


def failure_of(error: BaseException) -> Failure:
    """An exception that is not one of ours is a bug. It is logged, and its text is kept from the client."""
    if isinstance(error, MemoryError):
        error = LimitExceeded("the server has too little memory for this request; send smaller inputs")
    cause = next((_CAUSES[kind] for kind in type(error).__mro__ if kind in _CAUSES), "internal")
    message = str(error)
    if isinstance(error, WrongDtype):
        given, wanted = datatype_of(error.given), datatype_of(error.wanted)
        message = f"input {error.name!r} has datatype {given}; it must be {wanted}"
    elif cause == "internal":
        logs.fault("unexpected failure", error)
        message = "the server failed; its log has the details, under this X-Request-Id"
    # Frames and the futures in them refer to each other, and would keep tensors alive until a collection.
    error.__traceback__ = None
    return Failure(error, cause, message)
