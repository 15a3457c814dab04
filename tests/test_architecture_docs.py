"""The table of architectures in the docs says what the code does, and what the tests check."""

from pathlib import Path

from tests.architecture_docs import PAGE, ROWS, with_table


def test_the_table_is_current():
    assert with_table(PAGE.read_text()) == PAGE.read_text(), "run python -m tests.architecture_docs"


def test_each_published_model_in_it_has_a_check():
    checks = "".join(path.read_text() for path in Path(__file__).parent.glob("published/*.py"))
    assert [name for _, names in ROWS.values() for name in names.split() if name not in checks] == []
