"""Prints a query's rows as they come, as a table, JSON or CSV. Memory does not grow with their number."""

import csv
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, Protocol

from rflow.ops.cli.output import cell, padded, plain_text
from rflow.schemas.exact_json import numbers_as_text
from rflow.schemas.masking.redaction import printable

MEASURED_ROWS = 1000
MEASURED_CHARACTERS = 2**20

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# Where a spreadsheet may see a cell begin with a formula's sign, in its plain or full-width form. In many countries it
# splits lines at `;`, whatever the quotes say.
_IGNORED = r'[ "\x00-\x08\x0b\x0c\x0e-\x1f\xa0\u3000\ufeff]'
_FORMULA = re.compile(rf"(^|[;\t\r\n])(?={_IGNORED}*+[=+\-@\uff1d\uff0b\uff0d\uff20])")


class RowPrinter(Protocol):
    def begin(self, names: Sequence[str]) -> None: ...

    def row(self, values: Sequence[Any]) -> None: ...

    def end(self) -> None: ...


class TablePrinter:
    """The first rows set the columns' widths. A wider cell further down is printed whole."""

    def __init__(self) -> None:
        self._held: list[list[str]] = []
        self._characters = 0
        self._widths: list[int] | None = None

    def begin(self, names: Sequence[str]) -> None:
        self.row(names)

    def row(self, values: Sequence[Any]) -> None:
        line = list(map(cell, values))
        if self._widths is not None:
            return print(padded(line, self._widths))
        self._held.append(line)
        self._characters += sum(map(len, line))
        if len(self._held) > 1 and (len(self._held) > MEASURED_ROWS or self._characters > MEASURED_CHARACTERS):
            self._release()

    def end(self) -> None:
        if len(self._held) > 1:
            self._release()
        elif self._widths is None:
            print("No rows.")

    def _release(self) -> None:
        self._widths = [max(map(len, column)) for column in zip(*self._held, strict=True)]
        for line in self._held:
            print(padded(line, self._widths))
        self._held = []


class JsonPrinter:
    """One array of objects. It stays unclosed if the query fails on the way, so no parser takes it for whole."""

    def __init__(self) -> None:
        self._names: Sequence[str] = ()
        self._opened = False

    def begin(self, names: Sequence[str]) -> None:
        self._names = names

    def row(self, values: Sequence[Any]) -> None:
        row = dict(zip(self._names, map(numbers_as_text, values), strict=True))
        sys.stdout.write((",\n  " if self._opened else "[\n  ") + json.dumps(row))
        self._opened = True

    def end(self) -> None:
        print("\n]" if self._opened else "[]")


class CsvPrinter:
    def __init__(self) -> None:
        self._writer = csv.writer(sys.stdout)
        self._to_terminal = sys.stdout.isatty()

    def begin(self, names: Sequence[str]) -> None:
        self.row(names)

    def row(self, values: Sequence[Any]) -> None:
        cells = map(csv_cell, values)
        self._writer.writerow(map(printable, cells) if self._to_terminal else cells)

    def end(self) -> None:
        pass


def csv_cell(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it. A negative number does not."""
    match value:
        case None:
            return ""
        case str() if value.isalnum():  # such as hex, which is most cells and needs no search
            return value
        case bool() | dict() | list():
            text = json.dumps(numbers_as_text(value), ensure_ascii=False)
        case _:
            text = plain_text(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)
