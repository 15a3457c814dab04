"""Every function, argument, flag, route and metric of an earlier release is still there."""

from pathlib import Path

from tests.released.interface import interface

# `send` is the clients' own plumbing. No program can make its argument.
NEVER_PUBLIC = {f"python bytemill.{client}.send takes call at 1" for client in ("Client", "AsyncClient")}


def test_nothing_has_been_taken_away(server):
    released = set((Path(__file__).with_name("0784431") / "interface.txt").read_text().splitlines())
    assert sorted(released - NEVER_PUBLIC - interface(server.url)) == []
