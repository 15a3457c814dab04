"""The process tree, for tests that signal or measure a process that theirs has started."""

from contextlib import suppress
from pathlib import Path


def children(pid):
    """The ids of a process's children."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
    return [child for child, parent in parents.items() if parent == pid]
