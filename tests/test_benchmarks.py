"""The benchmarks are not run here, but they use the package's inner names, so a rename could break them unnoticed."""

import re

from benchmarks import __main__ as command
from benchmarks.parts import PARTS


def test_every_part_imports_and_is_named_in_the_help():
    assert PARTS.keys() - set(re.findall(r"\w+", command.__doc__)) == set()
