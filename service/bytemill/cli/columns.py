"""Plain aligned columns, which read the same in a terminal, a pipe and a log."""

from collections.abc import Container, Sequence


def format_columns(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> str:
    """One line a row. The columns numbered in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index]) for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def printable(text: str) -> str:
    """Names and reasons come from model files, and must not break a row or steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
