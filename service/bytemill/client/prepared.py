"""An operation is written once, as a function that prepares a request. Each client sends it in its own way."""

import functools
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import httpx

from bytemill.client.errors import ServerError, refusal
from bytemill.errors import Error

P = ParamSpec("P")
T = TypeVar("T")

Upload = Callable[[], tuple[int, Iterator[bytes]]]
"""Prepares a large body, which may block, and returns its length and its chunks."""


@dataclass(frozen=True)
class PreparedRequest(Generic[T]):
    """One request, and how to read its reply. It does no I/O."""

    method: str
    path: str
    read: Callable[[httpx.Response], T]
    body: bytes | Upload = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    answers: tuple[int, ...] = (200,)  # any other status is a refusal

    def headers_for(self, size: int) -> dict[str, str]:
        """The request's headers. A stated length lets the server refuse a large body before it is sent."""
        return {**self.headers, "Content-Length": str(size)} if size else dict(self.headers)

    def result(self, response: httpx.Response) -> T:
        """The value that a reply stands for. Raises ServerError for a refusal."""
        if response.status_code not in self.answers:
            raise refusal(response)
        try:
            return self.read(response)
        except (Error, ValueError, KeyError, TypeError) as error:
            message = f"the reply to {self.path} is not in the Open Inference Protocol: {error}"
            raise ServerError(message, response.status_code) from error


class Sends(Protocol):
    """A client that waits for the reply."""

    def send(self, request: PreparedRequest[T]) -> T: ...


class SendsAsync(Protocol):
    """A client whose replies are awaited."""

    async def send(self, request: PreparedRequest[T]) -> T: ...


class Operation(Generic[P, T]):
    """Makes a method that prepares a request into one that sends it, typed as `T` or as an awaitable by its client."""

    def __init__(self, build: Callable[Concatenate[Any, P], PreparedRequest[T]]) -> None:
        @functools.wraps(build)
        def method(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            return client.send(build(client, *args, **kwargs))

        self._method = method

    @overload
    def __get__(self, client: SendsAsync, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    @overload
    def __get__(self, client: Sends, owner: type) -> Callable[P, T]: ...

    def __get__(self, client: object, owner: type) -> Any:
        return self._method.__get__(client, owner)
