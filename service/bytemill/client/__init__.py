"""Blocking and asyncio clients for Bytemill, and for any other Open Inference Protocol server."""

from bytemill.client.clients import AsyncClient, Client
from bytemill.client.errors import ConnectionFailed, ServerError

__all__ = ["AsyncClient", "Client", "ConnectionFailed", "ServerError"]
