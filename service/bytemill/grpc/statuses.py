"""The one place where a failure becomes a gRPC status."""

from grpc import StatusCode

from bytemill.errors import InvalidArgument, LimitExceeded, TextLimit, UnsupportedModel
from bytemill.serving import errors
from bytemill.serving.failures import Failure

# A status travels in the trailers, and clients drop a reply whose trailers pass 8 KiB. A byte may take three there.
_MESSAGE_BYTES = 2000


class UnknownMethod(errors.NotFound):
    """The call is not one that Bytemill serves."""


_CODES: dict[type[BaseException], StatusCode] = {
    InvalidArgument: StatusCode.INVALID_ARGUMENT,
    UnsupportedModel: StatusCode.INVALID_ARGUMENT,
    errors.Unauthorized: StatusCode.UNAUTHENTICATED,
    errors.Forbidden: StatusCode.PERMISSION_DENIED,
    errors.ReadOnly: StatusCode.PERMISSION_DENIED,
    errors.NotFound: StatusCode.NOT_FOUND,
    UnknownMethod: StatusCode.UNIMPLEMENTED,
    LimitExceeded: StatusCode.RESOURCE_EXHAUSTED,
    TextLimit: StatusCode.INVALID_ARGUMENT,
    errors.DiskFull: StatusCode.RESOURCE_EXHAUSTED,
    errors.Stalled: StatusCode.DEADLINE_EXCEEDED,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
    errors.CallerLeft: StatusCode.CANCELLED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.Overloaded: StatusCode.UNAVAILABLE,  # the one status that clients retry
}


def code_of(failure: Failure) -> StatusCode:
    """The status for a failure."""
    return next((_CODES[kind] for kind in type(failure.error).__mro__ if kind in _CODES), StatusCode.INTERNAL)


def details_of(failure: Failure) -> str:
    """Its message as valid Unicode, and short enough to arrive."""
    return failure.message.encode(errors="backslashreplace")[:_MESSAGE_BYTES].decode(errors="ignore")
