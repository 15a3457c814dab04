"""Where `bytemill infer` puts its outputs. Each batch is written as it comes, and no file is touched before that."""

import csv
import io
import json
import math
import sys
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import typer

from bytemill.cli.batches import Outputs
from bytemill.cli.destinations import staged
from bytemill.cli.rows import Row, free_name
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

ANSWER, OFFSETS = "answer", "offsets"
ARRAYS, RECORDS = (".npy", ".npz"), (".jsonl", ".csv")


class Writer(ExitStack, ABC):
    """Leaving its `with` completes the output, whatever the reason."""

    @abstractmethod
    def write(self, rows: Sequence[Row], outputs: Outputs) -> None: ...


class _GrowingArray:
    """A .npy file that is whole after each `append`. NumPy leaves room in the header for its first axis to grow."""

    def __init__(self, path: Path, first: Array) -> None:
        self.path = path
        self._begin(first)

    def _begin(self, first: Array) -> None:
        self.file, self.dtype, self.shape = self.path.open("wb"), first.dtype, first.shape
        np.save(self.file, np.require(first, requirements="C"))

    def append(self, part: Array) -> None:
        if part.dtype.itemsize > self.dtype.itemsize:  # strings all take the room of the longest
            self.file.close()
            self._begin(np.load(self.path).astype(part.dtype))
        self.file.write(np.ascontiguousarray(part, self.dtype).data)
        self.shape = (self.shape[0] + len(part), *self.shape[1:])
        self.file.seek(0)
        header = {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(self.file, header)
        self.file.seek(0, io.SEEK_END)


class ArrayWriter(Writer):
    """To a .npy or .npz file, or in short to the screen. `listing` is a text file for where each row came from."""

    def __init__(self, path: Path | None, names: Sequence[str], top: int | None, listing: Path | None = None) -> None:
        super().__init__()
        self._path, self._names, self._top, self._listing = path, names, top, listing
        self._places = listing and self.enter_context(staged(listing))
        self._partial = path and self.enter_context(staged(path))
        self._npy = self._partial if path and path.suffix.lower() == ".npy" else None
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=path and path.parent)))
        self._arrays: dict[str, _GrowingArray] = {}
        self._entries = 0  # the last of the offsets so far
        self.push(self._finish)

    def write(self, rows: Sequence[Row], outputs: Outputs) -> None:
        for index, name in enumerate(self._names):
            # Fixed-width strings load without pickle; object arrays do not.
            part = outputs[name].astype(bytes) if outputs[name].dtype.hasobject else outputs[name]
            is_offsets = rows and name == OFFSETS and not self._top
            if (array := self._arrays.get(name)) is None:
                self._arrays[name] = _GrowingArray(self._npy or self._folder / str(index), part)
            elif part.shape[1:] != array.shape[1:]:
                raise InvalidArgument(f"{rows[0].place}: its {name!r} has another shape than those before; use .jsonl")
            else:
                array.append(part[1:] + self._entries if is_offsets else part)
            self._entries += int(part[-1]) if is_offsets else 0
        if self._places:
            with self._places.open("a", encoding="utf-8") as file:
                file.writelines(f"{row.place}\n" for row in rows)

    def _finish(self, failure: object, *_: object) -> None:
        for array in self._arrays.values():
            array.file.close()
        if self._partial and self._arrays and not self._npy:
            with zipfile.ZipFile(self._partial, "w") as archive:
                for name, array in self._arrays.items():
                    archive.write(array.path, f"{name}.npy")
        if failure and self._path:
            return
        for name, array in self._arrays.items():
            heading = f"{name}: {f'top {self._top}' if self._top else array.dtype} {list(array.shape)}"
            if self._path:
                typer.echo(f"{heading} written to {self._path}")
            else:
                values = np.load(array.path, mmap_mode="r").view(array.dtype)
                typer.echo(f"{heading}\n{np.char.decode(values, errors='replace') if self._top else values}")
        if self._listing and self._arrays:
            typer.echo(f"where each row came from is in {self._listing}")


class RecordWriter(Writer):
    """A line of JSON or CSV for each row: its own fields, and then its outputs. `is_bare` leaves only the answer."""

    def __init__(self, path: Path | None, names: Sequence[str], is_bare: bool = False) -> None:
        super().__init__()
        self._path, self._names, self._is_bare = path, names, is_bare
        self._is_table = bool(path and path.suffix.lower() == ".csv")
        self._file: IO[str] | None = None
        self._table: csv.DictWriter[str] | None = None
        self._count = 0

    def write(self, rows: Sequence[Row], outputs: Outputs) -> None:
        if not self._file:
            self._file = self._opened(self._path)
        records = zip(rows, self._by_row(outputs, len(rows)), strict=True)
        if self._is_table:
            self._write_table(self._file, records)
        else:
            lines = [_json(values[ANSWER]) if self._is_bare else _json_line(row, values) for row, values in records]
            self._file.write("\n".join(lines) + "\n")
        self._file.flush()
        self._count += len(rows)

    def _opened(self, path: Path | None) -> IO[str]:
        if not path:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")  # as JSON is, whatever the locale
            return sys.stdout
        self.push(lambda failure, *_: None if failure else typer.echo(f"{self._count:,} rows written to {path}"))
        # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
        encoding = "utf-8-sig" if self._is_table else "utf-8"
        return self.enter_context(self.enter_context(staged(path)).open("w", encoding=encoding, newline=""))

    def _by_row(self, outputs: Outputs, count: int) -> list[dict[str, Any]]:
        if OFFSETS not in outputs:
            if any(len(outputs[name]) != count for name in self._names):
                raise InvalidArgument("the outputs do not have an entry for each row; write them to .npz")
            return [{name: outputs[name][at] for name in self._names} for at in range(count)]
        if not (names := [name for name in self._names if name != OFFSETS]):
            raise InvalidArgument("offsets only part the other outputs into rows; --select one of those")
        return [{name: outputs[name][a:b] for name in names} for a, b in pairwise(outputs[OFFSETS].tolist())]

    def _write_table(self, file: IO[str], records: Iterator[tuple[Row, dict[str, Any]]]) -> None:
        for row, values in records:
            fields = _fields(row)
            cells = {**fields, **_apart(_best_first(values), fields)}
            if not self._table:
                self._table = csv.DictWriter(file, list(cells))
                self._table.writeheader()
            if new := cells.keys() - self._table.fieldnames:
                raise InvalidArgument(f"{row.place}: it has {new.pop()!r}, which the first row lacks; write to .jsonl")
            self._table.writerow({name: x if isinstance(x, str | None) else _json(x) for name, x in cells.items()})


def _fields(row: Row) -> Mapping[str, Any]:
    if isinstance(row.record, str):
        return dict(json.loads(row.record))  # orjson would round a long id
    return row.record or {"text": row.value if isinstance(row.value, str) else row.value.decode(errors="replace")}


def _apart(values: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {free_name(name, fields): value for name, value in values.items()}


def _best_first(values: dict[str, Any]) -> dict[str, Any]:
    """A spreadsheet cannot sort by a cell of JSON, so the best label and its score get columns of their own."""
    match values.get(ANSWER):
        case [{"label": label, "score": score, **rest}, *_] if not rest:
            return {"label": label, "score": score} | values
        case dict() as members:
            return members
    return values


def _json_line(row: Row, values: Mapping[str, Any]) -> str:
    """An object that came as JSON keeps its own spelling."""
    if isinstance(row.record, str):
        return f"{row.record.strip()[:-1]},{_json(_apart(values, orjson.loads(row.record)))[1:]}"
    return _json({**(fields := _fields(row)), **_apart(values, fields)})


def _json(value: object) -> str:
    if type(value) is int:  # of any size
        return str(value)
    return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY).decode()


def _plain(value: Any) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


class RankingWriter(Writer):
    """Keeps a reranker's `top` rows, or all, and hands them to another writer at the end, the best first."""

    def __init__(self, writer: Writer, top: int | None, activation: str | None) -> None:
        super().__init__()
        self._writer, self._top, self._activation = self.enter_context(writer), top, activation
        self._kept: list[tuple[Any, Row, dict[str, Any] | None]] = []
        self.callback(self._finish)

    def write(self, rows: Sequence[Row], outputs: Outputs) -> None:
        if self._kept and self._activation == "softmax":
            self._kept.clear()
            raise InvalidArgument("a softmax needs all texts in one batch, and these are too many; use sigmoid or none")
        if ANSWER in outputs:
            self._kept += [(entry["score"], rows[entry["index"]], entry) for entry in outputs[ANSWER]]
        else:
            self._kept += [(score, row, None) for score, row in zip(outputs["score"], rows, strict=True)]
        if self._top:
            self._sort()

    def _sort(self) -> None:
        self._kept.sort(key=lambda kept: math.inf if kept[0] is None or math.isnan(kept[0]) else -kept[0])
        self._kept = self._kept[: self._top]

    def _finish(self) -> None:
        self._sort()
        if not self._kept:
            return
        scores, rows, entries = zip(*self._kept, strict=True)
        if entries[0]:
            outputs: Outputs = {ANSWER: [x | {"index": row.number} for x, row in zip(entries, rows, strict=True)]}
        elif isinstance(self._writer, ArrayWriter):
            outputs = {"score": np.array([f"{x!s}:{row.number}".encode() for x, row in zip(scores, rows, strict=True)])}
        else:
            outputs = {"score": scores}
        self._writer.write(rows, outputs)
