"""The two clients. They differ only in how a request is sent: the operations are in operations.py."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, TypeVar

import httpx

from bytemill.client.errors import reaching
from bytemill.client.operations import Operations
from bytemill.client.prepared import PreparedRequest
from bytemill.errors import InvalidArgument

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 300.0  # a PUT answers only once the model is packed
CONNECT_TIMEOUT = 5.0


def parse_url(url: str) -> httpx.URL:
    """A server's address as people type it: `host:port` means plain HTTP."""
    url = url.strip()
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise InvalidArgument(f"url is {url!r}, but must look like {DEFAULT_URL}: {error}") from error
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 1) < 65536:
        raise InvalidArgument(f"url is {url!r}, but must look like {DEFAULT_URL}")
    return parsed


def _options(url: str, token: str | None, timeout: float | None) -> dict[str, Any]:
    headers = {"Accept-Encoding": "identity"}  # compressing tensors costs more than sending them
    if token := (token or "").strip():
        if not token.isprintable():
            raise InvalidArgument("token holds a line break or control character, but must be one line of text")
        headers["Authorization"] = f"Bearer {token}"
    return {
        "base_url": parse_url(url),
        "headers": {name: value.encode() for name, value in headers.items()},
        "timeout": httpx.Timeout(timeout, connect=min(timeout or CONNECT_TIMEOUT, CONNECT_TIMEOUT)),
    }


class Client(Operations):
    """Talks to a server in NumPy arrays. One client may be shared among threads.

    `token` is the server's admin token or API key. `timeout` is the longest silence to wait through, in seconds.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, token: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        self.http = httpx.Client(**_options(url, token, timeout))

    def send(self, request: PreparedRequest[T]) -> T:
        """Send one request and wait for its result."""
        size, content = (len(request.body), request.body) if isinstance(request.body, bytes) else request.body()
        with reaching(self.http.base_url):
            response = self.http.request(
                request.method, request.path, content=content, headers=request.headers_for(size)
            )
        return request.result(response)

    def close(self) -> None:
        """Close the client's connections."""
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Operations):
    """Client for asyncio: the same arguments and methods, awaited."""

    def __init__(
        self, url: str = DEFAULT_URL, *, token: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> None:
        self.http = httpx.AsyncClient(**_options(url, token, timeout))

    async def send(self, request: PreparedRequest[T]) -> T:
        """Send one request and await its result."""
        content: bytes | AsyncIterator[bytes]
        if isinstance(request.body, bytes):
            size, content = len(request.body), request.body
        else:
            size, chunks = await asyncio.to_thread(request.body)
            content = _asynchronous(chunks)
        with reaching(self.http.base_url):
            response = await self.http.request(
                request.method, request.path, content=content, headers=request.headers_for(size)
            )
        return request.result(response)

    async def close(self) -> None:
        """Close the client's connections."""
        await self.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _asynchronous(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
