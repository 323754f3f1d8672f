"""Standard output. Every cell is plain text, whatever a stranger put on the chain."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from rflow.schemas.masking.redaction import printable


def print_json(document: object) -> None:
    """Prints JSON in ASCII, so that no control character reaches a terminal."""
    print(json.dumps(document, indent=2, default=plain_text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are never cut or wrapped, so a key or a hash can be copied."""
    lines = [[cell(value) for value in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(padded(line, widths))


def padded(cells: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join(map(str.ljust, cells, widths)).rstrip()


def print_outline(fields: Mapping[str, object], indent: str = "") -> None:
    """One field on each line, and those inside it indented. Empty ones are left out."""
    for name, value in fields.items():
        match value:
            case None | "" | []:
                continue
            case dict() | [dict(), *_]:
                print(f"{indent}{cell(name)}:")
                inner = value if isinstance(value, dict) else {str(n): item for n, item in enumerate(value, 1)}
                print_outline(inner, indent + "  ")
            case _:
                print(f"{indent}{cell(name)}: {cell(value)}")


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool() | dict() | list():
            return printable(json.dumps(value, default=plain_text, ensure_ascii=False))
        case datetime():
            return value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    return printable(plain_text(value))


def plain_text(value: object) -> str:
    match value:
        case datetime():
            return value.astimezone(UTC).isoformat()
        case Decimal():
            return format(value, "f")
    return str(value)
