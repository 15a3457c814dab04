"""Texts and photos in files and folders, read one at a time so that there may be any number of them."""

import csv
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from bytemill.errors import InvalidArgument
from bytemill.inputs.image_files import SUFFIXES as IMAGE_SUFFIXES

JSON_LINES, TABLES = (".jsonl", ".ndjson"), (".csv", ".tsv")
STANDARD_STREAM = Path("-")

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a table of one column, where a spreadsheet may leave commas without quotes
_TITLE_LINES = 30  # that may stand above a table's header
_MOST_CELL_CHARACTERS = 2**26


class Layout(NamedTuple):
    """How files of texts are read: the columns of the text and of any query, and the files' encoding."""

    text: str = "text"
    query: str | None = None
    encoding: str = "UTF-8"


@dataclass(slots=True)
class Row:
    """One text or photo. `record` is what its answer is joined to: a JSON object's line, or fields by name."""

    value: str | bytes
    origin: str
    line: int = 0  # in a file of texts
    record: str | Mapping[str, str] | None = None
    query: str | bytes | None = None
    problem: str | None = None  # why it cannot be run
    number: int = 0  # among all the rows of a command

    @property
    def place(self) -> str:
        return f"{self.origin}, line {self.line}" if self.line else self.origin


class Rows(NamedTuple):
    """What one argument gives. `size` says how many lines or photos that is, if it can."""

    read: Callable[[], Iterable[Row]]
    size: Callable[[], int | None] = lambda: 1
    path: Path | None = None


def photos_in(path: Path) -> Rows:
    """One file, whatever its name, or the photos under a folder in the order of their names."""
    if path == STANDARD_STREAM:
        return Rows(lambda: [Row(sys.stdin.buffer.read(), "standard input", record={"file": "-"})])
    if not path.is_dir():
        path.stat()
        return Rows(lambda: [_photo(str(path))], path=path)
    if not any(_photo_names(str(path))):
        raise InvalidArgument(f"the folder {path} has no photos: no file in it ends in {', '.join(IMAGE_SUFFIXES)}")
    return Rows(lambda: map(_photo, _photo_names(str(path))), lambda: sum(1 for _ in _photo_names(str(path))), path)


def _photo_names(folder: str) -> Iterator[str]:
    """Hidden files are left out, such as the `._cat.jpg` that macOS puts beside a photo."""
    with os.scandir(folder) as entries:
        found = sorted((x.path, x.is_dir(follow_symlinks=False)) for x in entries if not x.name.startswith("."))
    for name, is_folder in found:
        if is_folder:
            yield from _photo_names(name)
        elif name.lower().endswith(IMAGE_SUFFIXES):
            yield name


def _photo(name: str) -> Row:
    shown = os.fsencode(name).decode(errors="backslashreplace")
    try:
        return Row(Path(name).read_bytes(), shown, record={"file": shown})
    except OSError as error:
        return Row(b"", shown, problem=error.strerror)


def texts_in(path: Path, layout: Layout) -> Rows:
    suffix, origin = path.suffix.lower(), "standard input" if path == STANDARD_STREAM else str(path)
    parse = _table_rows if suffix in TABLES else _json_rows if suffix in JSON_LINES else _line_rows

    def read() -> Iterator[Row]:
        with _opened(path, origin, layout.encoding) as lines:
            rows = parse(lines, origin, layout)
            if (first := next(rows, None)) is None:
                raise InvalidArgument(f"{origin} is empty of texts; it must have one on each line")
            yield first
            yield from rows

    return Rows(read, partial(_line_count, path), path)


@contextmanager
def _opened(path: Path, origin: str, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Bytes that cannot be decoded become surrogates, so that the row which has them can be named."""
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    with sys.stdin.buffer if path == STANDARD_STREAM else path.open("rb") as file:
        try:
            lines = io.TextIOWrapper(file, codec, "surrogateescape", newline="")
        except LookupError:
            raise InvalidArgument(f"--encoding is {encoding!r}; it must be a name such as cp1252 or utf-16") from None
        with lines:
            try:
                yield lines
            except UnicodeError as error:
                raise InvalidArgument(f"{origin} is not {encoding}: {error}") from None


def _line_count(path: Path) -> int | None:
    if path == STANDARD_STREAM or not path.is_file():
        return None
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, 2**20), b"")) or None


def _undecoded(text: str, layout: Layout) -> str | None:
    try:
        text.encode()
    except UnicodeEncodeError:
        return f"it is not {layout.encoding}; save the file as UTF-8, or give its --encoding, such as cp1252 or utf-16"
    return None


def _line_rows(lines: Iterable[str], origin: str, layout: Layout) -> Iterator[Row]:
    """Blank lines stay, except at the end, so that row n of the output belongs to line n."""
    blanks: list[Row] = []
    for number, line in enumerate(lines, 1):
        row = Row(line.rstrip("\r\n"), origin, number)
        if line.isspace():
            blanks.append(row)
            continue
        if blanks:
            yield from blanks
            blanks.clear()
        if not line.isascii():
            row.problem = _undecoded(line, layout)
        yield row


def _json_rows(lines: Iterable[str], origin: str, layout: Layout) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            yield Row("", origin, number, problem=_undecoded(line, layout) or f"it is not valid JSON: {error.msg}")
            continue
        if isinstance(record, str) and not layout.query:
            yield Row(record, origin, number)
            continue
        fields: dict[Any, Any] = record if isinstance(record, dict) else {}
        row = Row(fields.get(layout.text, 0), origin, number, line, fields.get(layout.query))
        if not isinstance(row.value, str) or (layout.query and not isinstance(row.query, str)):
            lacking = layout.query if isinstance(row.value, str) else layout.text
            others = [name for name, value in fields.items() if isinstance(value, str)]
            hint = f"; --column may name one of {others!s:.300}" if others and lacking not in fields else ""
            row.value, row.problem = "", f"it has no text as {lacking!r}{hint}"
        yield row


def _table_rows(lines: io.TextIOWrapper, origin: str, layout: Layout) -> Iterator[Row]:
    """Rows whose cells are all blank are left out."""
    csv.field_size_limit(_MOST_CELL_CHARACTERS)
    if not (top := list(islice(lines, _TITLE_LINES))):
        return
    above, delimiter = _find_header(top, origin, layout)
    is_spaced = top[above].count(f"{delimiter} ") == top[above].count(delimiter) > 0  # as in `id, text`
    reader = csv.reader(chain(top[above:], lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    last = above  # the lines that have been read
    try:
        header = next(reader)
        if problem := _undecoded("".join(header), layout):
            raise InvalidArgument(f"{origin}, line {above + 1}: {problem}")
        text, query = (_position(name, header, origin) for name in (layout.text, layout.query or layout.text))
        names, width, last = _distinct(header), len(header), above + reader.line_num
        for cells in reader:
            line, last = last + 1, above + reader.line_num
            if not (joined := "".join(cells)) or joined.isspace():
                continue
            problem = None if joined.isascii() else _undecoded(joined, layout)
            if len(cells) != width:
                if "".join(cells[width:]).strip() or len(cells) <= max(text, query):
                    problem = f"it has {len(cells)} cells, and the header {width}; are quotes missing?"
                cells += [""] * (width - len(cells))
            fields = dict(zip(names, cells, strict=False))
            yield Row(cells[text], origin, line, fields, cells[query] if layout.query else None, problem)
    except csv.Error as error:
        raise InvalidArgument(
            f'{origin}, line {last + 1}: {error}; a quoted cell must end in ", and each " in it must be doubled'
        ) from None


def _find_header(top: Sequence[str], origin: str, layout: Layout) -> tuple[int, str]:
    """The header is the first line that names the text's column. Gives the lines above it, and its delimiter."""
    widest: list[str] = []
    for above in range(len(top)):
        readings = {mark: next(csv.reader(top[above:], delimiter=mark)) for mark in _NO_DELIMITER + _DELIMITERS}
        if marks := [mark for mark, cells in readings.items() if _plain(layout.text) in map(_plain, cells)]:
            return above, max(marks, key=lambda mark: len(readings[mark]))
        if not widest[1:] and above < 5:
            widest = max(widest, *([cell for cell in cells if cell] for cells in readings.values()), key=len)
    problem = _undecoded("".join(top), layout)
    raise InvalidArgument(f"{origin}: {problem}") if problem else _no_column(layout.text, widest, origin)


def _plain(name: str) -> str:
    return name.strip().casefold()


def _position(name: str, header: Sequence[str], origin: str) -> int:
    """Case and spaces count only where they tell two columns apart."""
    found = [at for at, cell in enumerate(header) if cell == name]
    if not (found := found or [at for at, cell in enumerate(header) if _plain(cell) == _plain(name)]):
        raise _no_column(name, header, origin)
    if found[1:]:
        raise InvalidArgument(f"{origin} has {len(found)} columns called {name!r}; rename the others")
    return found[0]


def _no_column(name: str, header: Sequence[str], origin: str) -> InvalidArgument:
    return InvalidArgument(f"{origin} has no column {name!r}; --column may name one of {list(header)!s:.300}")


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        found[free_name(name, found)] = None
    return list(found)


def free_name(name: str, taken: Mapping[str, object]) -> str:
    """`label`, or if that is taken, `label_2`."""
    number, free = 1, name
    while free in taken:
        free = f"{name}_{(number := number + 1)}"
    return free
