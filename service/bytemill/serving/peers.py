"""Which user's program is at the other end of a connection over loopback."""

import sys
from contextlib import suppress
from ipaddress import IPv4Address, ip_address
from pathlib import Path

Address = tuple[str, int]

_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")


def user_of(client: Address, server: Address) -> int | None:
    """The id of the user who owns the client's socket, if the kernel lists one. It reads a table of every socket."""
    wanted = {f" {near} {far} " for near, far in zip(_spellings(client), _spellings(server), strict=False)}
    for table in _TABLES:
        with suppress(FileNotFoundError), table.open() as rows:  # a kernel without IPv6 has no second table
            for row in rows:
                if any(ends in row for ends in wanted):
                    user, _, inode = row.split()[7:10]
                    # A socket that its program has closed has no inode, and is listed as root's, whoever owned it.
                    return None if inode == "0" else int(user)
    return None


def _spellings(end: Address) -> list[str]:
    """As the tables write an address: in words of the CPU's byte order. Java reaches IPv4 through an IPv6 socket."""
    host = ip_address(end[0])
    forms = [host, ip_address(f"::ffff:{host}")] if isinstance(host, IPv4Address) else [host]
    words = ([form.packed[start : start + 4] for start in range(0, len(form.packed), 4)] for form in forms)
    return ["".join(f"{int.from_bytes(word, sys.byteorder):08X}" for word in form) + f":{end[1]:04X}" for form in words]
