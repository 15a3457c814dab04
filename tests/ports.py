"""Loopback ports for tests that must know the number before anything listens on it, or after."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """A port that refuses connections, and that the kernel gives to no one else. A server may still listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
