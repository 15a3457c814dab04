"""Who may call what: the API key, the admin token, and the rule for a server that has neither."""

import asyncio
import ipaddress
import os
from hmac import compare_digest
from typing import Protocol

from bytemill.serving.errors import Forbidden, Unauthorized
from bytemill.serving.peers import Address, user_of
from bytemill.serving.settings import Settings


class Credentials(Protocol):
    """What a transport knows about who sent a request."""

    authorization: bytes | None  # the header of that name

    async def not_local_because(self) -> str | None:
        """Why the request may not come from this user's own program, even if it arrived over loopback."""


class Access:
    """`local` says whether the server listens on loopback alone."""

    def __init__(self, settings: Settings, local: bool) -> None:
        self._admin_token = settings.admin_token
        self._api_key = settings.api_key
        self._local = local

    def allows_use(self, caller: Credentials) -> bool:
        """For every request but the health checks."""
        return self._api_key is None or _carries(caller, self._api_key) or _carries(caller, self._admin_token)

    async def check_management(self, caller: Credentials) -> None:
        """For a request that changes what is served."""
        if self._admin_token is None:
            if reason := await self._not_trusted_because(caller):
                raise Forbidden(f"management is off, because {reason}; start the server with --admin-token")
        elif not _carries(caller, self._admin_token):
            if _carries(caller, self._api_key):
                raise Forbidden("the API key cannot change models; send the admin token (--admin-token)")
            raise unauthorized(caller, "admin token")

    async def _not_trusted_because(self, caller: Credentials) -> str | None:
        if self._api_key is not None:
            return "the server has an API key but no admin token"
        if not self._local:
            return "the server listens on more than loopback"
        return await caller.not_local_because()


async def is_own_program(client: Address, server: Address) -> bool:
    """Whether a connection over loopback was opened by the server's own user, or by root."""
    return await asyncio.to_thread(user_of, client, server) in (os.geteuid(), 0)


def is_loopback(host: str) -> bool:
    """Whether an address or name can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _carries(caller: Credentials, secret: str | None) -> bool:
    scheme, _, token = (caller.authorization or b"").partition(b" ")
    return secret is not None and scheme.lower() == b"bearer" and compare_digest(token.strip(), secret.encode())


def unauthorized(caller: Credentials, secret: str) -> Unauthorized:
    problem = "missing" if caller.authorization is None else "wrong"
    return Unauthorized(f"the {secret} is {problem}; send the header 'Authorization: Bearer <{secret}>'")
