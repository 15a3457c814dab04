"""The id that ties a request's reply to its lines in the log."""

import itertools
import os
import re
import secrets
from functools import cache

_CLIENT_ID = re.compile(rb"[!-~]{1,128}")

_numbers = itertools.count(1)
_prefix = cache(lambda: secrets.token_hex(6))  # one for each process
os.register_at_fork(after_in_child=_prefix.cache_clear)


def request_id_for(given: bytes | None) -> str:
    """The client's own `x-request-id`, if it is fit for a header and a log, or else one that no other request has."""
    return given.decode() if given and _CLIENT_ID.fullmatch(given) else f"{_prefix()}-{next(_numbers)}"
