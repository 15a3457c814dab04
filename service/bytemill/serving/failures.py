"""The one place where an exception becomes a status, a cause in the metrics, and a message that a client may read."""

from typing import NamedTuple

from bytemill.errors import InvalidArgument, LimitExceeded, TextLimit, UnsupportedModel, WrongDtype
from bytemill.serving import errors
from bytemill.serving.telemetry import logs
from bytemill.wire import datatype_of


class Failure(NamedTuple):
    """Why a request has no answer."""

    error: BaseException
    message: str
    cause: str  # one of the ledger's CAUSES
    http_status: int
    grpc_status: str


# An exception takes the row of its nearest base class.
_TABLE: dict[type[BaseException], tuple[str, int, str]] = {
    InvalidArgument: ("invalid", 400, "INVALID_ARGUMENT"),
    UnsupportedModel: ("invalid", 400, "INVALID_ARGUMENT"),
    errors.Unauthorized: ("unauthorized", 401, "UNAUTHENTICATED"),
    errors.Forbidden: ("unauthorized", 403, "PERMISSION_DENIED"),
    errors.ReadOnly: ("unauthorized", 403, "PERMISSION_DENIED"),
    errors.NotFound: ("not_found", 404, "NOT_FOUND"),
    errors.NoRoute: ("not_found", 404, "UNIMPLEMENTED"),
    errors.WrongMethod: ("invalid", 405, "UNIMPLEMENTED"),
    errors.Stalled: ("timeout", 408, "DEADLINE_EXCEEDED"),
    LimitExceeded: ("too_large", 413, "RESOURCE_EXHAUSTED"),
    TextLimit: ("too_large", 413, "INVALID_ARGUMENT"),
    errors.ModelTooLarge: ("unavailable", 413, "RESOURCE_EXHAUSTED"),
    errors.CallerLeft: ("client_left", 499, "CANCELLED"),  # only ever logged
    errors.Unavailable: ("unavailable", 503, "UNAVAILABLE"),
    errors.Overloaded: ("overloaded", 503, "UNAVAILABLE"),  # the one status that gRPC's clients retry
    errors.DeadlineExceeded: ("timeout", 503, "DEADLINE_EXCEEDED"),
    errors.DiskFull: ("storage", 507, "RESOURCE_EXHAUSTED"),
    BaseException: ("internal", 500, "INTERNAL"),
}


def failure_of(error: BaseException) -> Failure:
    """An exception that is not one of ours is a bug. It is logged, and its text is kept from the client."""
    if isinstance(error, MemoryError):
        error = LimitExceeded("the server has too little memory for this request; send smaller inputs")
    cause, http_status, grpc_status = next(_TABLE[kind] for kind in type(error).__mro__ if kind in _TABLE)
    message = str(error)
    if isinstance(error, WrongDtype):
        given, wanted = datatype_of(error.given), datatype_of(error.wanted)
        message = f"input {error.name!r} has datatype {given}; it must be {wanted}"
    elif cause == "internal":
        logs.fault("unexpected failure", error)
        message = "the server failed; its log has the details, under this X-Request-Id"
    # Frames and the futures in them refer to each other, and would keep tensors alive until a collection.
    error.__traceback__ = None
    return Failure(error, message, cause, http_status, grpc_status)
