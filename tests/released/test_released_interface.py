"""Every function, argument, flag, route and metric of an earlier release is still there."""

import re
from pathlib import Path

from tests.released.interface import interface

# Patterns of the lines that may go. The first are plumbing, which no release's docs show.
NEVER_PUBLIC = [
    r"python bytemill\.(Async)?Client\.send takes call at 1",
    r"python bytemill\.\w+\.(node_inputs|stored_form)\b.*",
    r"python bytemill(\.runtime)?\.Model\.(__init__|graph|quick_cost)\b.*",
    r"python bytemill\.runtime\.PackedCache\.(find|key_for|renew|store)\b.*",
]
# The changelog gives the upgrade step for each of these.
CHANGED_ON_PURPOSE = [
    r"python bytemill\.(Async)?Client\.(embed|rerank) defaults truncate to True",
    r"python bytemill\.convert defaults full_decoding to False",
]


def test_nothing_has_been_taken_away(server):
    lists = list(Path(__file__).parent.glob("*/interface.txt"))
    assert len(lists) >= 2
    released = {line for path in lists for line in path.read_text().splitlines()}
    excused = re.compile("|".join(NEVER_PUBLIC + CHANGED_ON_PURPOSE))
    assert sorted(line for line in released - interface(server.url) if not excused.fullmatch(line)) == []
