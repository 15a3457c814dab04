"""What a client raises, and how httpx's failures and a server's refusals become that."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from bytemill.errors import Error


class ServerError(Error):
    """The server refused, or sent something unreadable. The message is the server's own where it gave one."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"


class ConnectionFailed(Error):
    """No answer came: the server was unreachable, hung up or took too long."""


def refusal(response: httpx.Response) -> ServerError:
    """The error that a reply other than 200 stands for."""
    try:
        document = response.json()
        error = document.get("error", document)  # OpenAI's form holds an object there, and Cohere's has no such key
        message = str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, KeyError, AttributeError):
        message = response.reason_phrase  # a proxy's error page
    return ServerError(message, response.status_code)


@contextmanager
def reaching(url: httpx.URL) -> Iterator[None]:
    """Turn httpx's transport failures into ConnectionFailed."""
    server = url.copy_with(userinfo=b"")
    try:
        yield
    except httpx.ConnectError as error:
        raise ConnectionFailed(f"cannot connect to {server}: {error}. Is the server running there?") from error
    except httpx.TimeoutException as error:
        raise ConnectionFailed(f"{server} did not answer in time") from error
    except httpx.RequestError as error:
        raise ConnectionFailed(f"no answer from {server}: {str(error) or 'the connection broke'}") from error
