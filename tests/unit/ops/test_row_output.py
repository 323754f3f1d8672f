"""How `rflow query` prints rows."""

import csv
import io
import json
from decimal import Decimal

import pytest

from rflow.ops.cli.row_output import MEASURED_ROWS, CsvPrinter, JsonPrinter, TablePrinter, csv_cell


def printed(capsys, printer, names, rows):
    printer.begin(names)
    for row in rows:
        printer.row(row)
    printer.end()
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1+1", "@SUM(A1)", "  =1", '"=1', "\uff1d1", "\0=1")),
        ("\t=1", "\t'=1"),
        ("a;=1\r\n@b", "a;'=1\r\n'@b"),
        (["a;=1"], '["a;\'=1"]'),
        *((text, text) for text in ("a=1", "-5", "-1e-05", "-1.5e+20", "0xab", "2024-01-02", "")),
        (-(2**255), str(-(2**255))),
        (Decimal("-1E-7"), "-0.0000001"),
        ({"amount": 2**200}, f'{{"amount": "{2**200}"}}'),
        (None, ""),
        (True, "true"),
    ],
)
def test_text_cannot_become_a_formula_and_numbers_stay_as_they_are(value, cell):
    assert csv_cell(value) == cell


def test_each_format_is_whole_with_rows_and_without(capsys):
    rows = [['a,"b"\nc', 2**200], [None, 1]]
    lines = list(csv.reader(io.StringIO(printed(capsys, CsvPrinter(), ["=x", "n"], rows))))
    assert lines == [["'=x", "n"], ['a,"b"\nc', str(2**200)], ["", "1"]]
    document = json.loads(printed(capsys, JsonPrinter(), ["x", "n"], rows))
    assert document == [{"x": 'a,"b"\nc', "n": str(2**200)}, {"x": None, "n": "1"}]
    empty = [printed(capsys, printer(), ["x"], []) for printer in (CsvPrinter, JsonPrinter, TablePrinter)]
    assert empty == ["x\r\n", "[]\n", "No rows.\n"]


def test_a_long_table_is_printed_before_its_end_and_cuts_no_cell(capsys):
    printer = TablePrinter()
    printer.begin(["n", "m"])
    for number in range(MEASURED_ROWS):
        printer.row([number, 0])
    assert capsys.readouterr().out.startswith("n    m\n0    0\n")
    printer.row([10**9, 0])
    printer.end()
    assert capsys.readouterr().out == "1000000000  0\n"
