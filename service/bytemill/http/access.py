"""Who may call what: the API key, the admin token, and the rule for a server that has neither."""

import ipaddress
import re
from hmac import compare_digest

from bytemill.http.exchange import Exchange
from bytemill.http.statuses import Forbidden, Unauthorized
from bytemill.serving.settings import Settings

_HEALTH = ("/v2/health/live", "/v2/health/ready")
_FORWARDING = (b"forwarded", b"x-forwarded", b"x-real-ip", b"via")
_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")


class Access:
    """`local` says whether the server listens on loopback alone."""

    def __init__(self, settings: Settings, local: bool) -> None:
        self._admin_token = settings.admin_token
        self._api_key = settings.api_key
        self._local = local

    def check_use(self, exchange: Exchange) -> None:
        """For every request."""
        if self._api_key is None or exchange.scope["path"] in _HEALTH:
            return
        if not (_carries(exchange, self._api_key) or _carries(exchange, self._admin_token)):
            raise _unauthorized(exchange, "API key")

    def check_management(self, exchange: Exchange) -> None:
        """For a request that changes what is served."""
        if self._admin_token is None:
            if reason := self._not_trusted_because(exchange.headers):
                raise Forbidden(f"management is off, because {reason}; start the server with --admin-token")
        elif not _carries(exchange, self._admin_token):
            if _carries(exchange, self._api_key):
                raise Forbidden("the API key cannot change models; send the admin token (--admin-token)")
            raise _unauthorized(exchange, "admin token")

    def _not_trusted_because(self, headers: dict[bytes, bytes]) -> str | None:
        """A web page or a proxy can reach loopback too, on a stranger's behalf."""
        host = headers.get(b"host", b"").lower()
        if self._api_key is not None:
            return "the server has an API key but no admin token"
        if not self._local:
            return "the server listens on more than loopback"
        if not (parts := _HOST_AND_PORT.fullmatch(host.decode("latin-1"))) or not is_loopback(parts[1] or parts[2]):
            return "the request's Host is not a loopback address"
        if headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
            return "the request comes from another Origin"
        if any(name.startswith(_FORWARDING) for name in headers):
            return "the request came through a proxy"
        return None


def is_loopback(host: str) -> bool:
    """Whether an address or name can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _carries(exchange: Exchange, secret: str | None) -> bool:
    scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
    return secret is not None and scheme.lower() == b"bearer" and compare_digest(token.strip(), secret.encode())


def _unauthorized(exchange: Exchange, secret: str) -> Unauthorized:
    problem = "wrong" if b"authorization" in exchange.headers else "missing"
    return Unauthorized(f"the {secret} is {problem}; send the header 'Authorization: Bearer <{secret}>'")
