"""Turns inputs into a Target, once the server has accepted them."""

from collections.abc import Mapping

from bytemill.client import messages
from bytemill.client.clients import Client
from bytemill.client.errors import ServerError
from bytemill.client.operations import Version, infer_path
from bytemill.client.prepared import PreparedRequest
from bytemill.errors import InvalidArgument
from bytemill.loadtest.plan import Target
from bytemill.loadtest.sender import version_in
from bytemill.tensors import Array


def prepare_target(
    client: Client,
    model: str,
    version: Version,
    inputs: Mapping[str, Array],
    *,
    binary: bool,
    timeout: float,
    parameters: Mapping[str, object] | None = None,
) -> tuple[Target, str | None]:
    """Encode the request and try it once, so that a wrong guess is one message and not a table of errors.

    Also returns the version that answered, if the server says.
    """
    if not binary:
        _check_utf_8(inputs)
    body, headers = messages.infer_request(inputs, parameters=parameters, binary=binary)
    path = infer_path(model, version)
    try:
        answered_by = client.send(PreparedRequest("POST", path, version_in, body, headers))
    except ServerError as error:
        if error.status not in (400, 413, 422):
            raise
        sent = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        raise InvalidArgument(
            f"the server refused {sent}: {error}. Choose the inputs with --shape or --input"
        ) from error
    request = client.http.build_request("POST", path, headers=headers)
    kept = {name: value for name, value in request.headers.raw if name.lower() != b"content-length"}
    return Target(str(request.url), kept, body, timeout), answered_by


def _check_utf_8(inputs: Mapping[str, Array]) -> None:
    for name, array in inputs.items():
        for element in array.flat if array.dtype.hasobject else ():
            try:
                element.decode()
            except UnicodeDecodeError:
                raise InvalidArgument(f"JSON cannot carry the bytes of {name!r}; use --encoding binary") from None
