"""docs/layers.md keeps up with the table of operators."""

import inspect
import re
from pathlib import Path

import pytest

from bytemill.layers.operators import OPERATORS

PAGE = (Path(__file__).parents[2] / "docs/layers.md").read_text()


@pytest.mark.parametrize("op", OPERATORS)
def test_every_argument_is_described(op):
    (section,) = (section for section in PAGE.split("\n## ") if f"`{op}`" in section)
    assert [name for name in inspect.signature(OPERATORS[op]).parameters if f"`{name}`" not in section] == []


def test_the_example_prints_what_the_page_shows(capsys):
    code, printed = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == printed
