"""Builds small Kiosko files, and runs the command line on them."""

import csv
import io
import json
import logging
import subprocess
import sys
from pathlib import Path
from unittest import mock

import openpyxl
import pytest

import kiosko_dq
from kiosko_dq import cli
from kiosko_dq.contract.serialization import update_contract

ROOT = Path(__file__).parents[1]
KIOSKO_DIRECTORY = ROOT / "data" / "kiosko"
S04 = KIOSKO_DIRECTORY / "orders_2026-08-14.csv"
NEXT_MORNING = "2026-08-15 06:00"
COMMAND = [sys.executable, "-m", "kiosko_dq"]
_SALE = {
    "store_id": "S01",
    "product_id": "P002",
    "quantity": "1",
    "unit_price": "1.20",
    "order_ts": "2026-08-14 09:00:00",
}


def make_sale(order_id, **cells):
    return {"order_id": order_id, **_SALE, **cells}


def make_sales(count, prefix="A", **cells):
    return [make_sale(f"{prefix}{number}", **cells) for number in range(count)]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as output:
        writer = csv.DictWriter(output, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as lines:
        return list(csv.DictReader(lines))


def make_kiosko_contract(**changes):
    return update_contract(kiosko_dq.load_contract(), **changes)


def get_dimension_counts(result, dimension):
    score = result.scorecard.dimensions[dimension]
    return score.flagged, score.assessed


def get_quarantine_reasons(result):
    return dict(result.quarantined.select("dq_line", "dq_reasons").iter_rows())


def run_cli(*arguments, answer=""):
    """Run a command in this process, which is ten times as fast as a subprocess."""
    output, error_output = (
        io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)
    )
    streams = {"stdin": io.StringIO(answer), "stdout": output, "stderr": error_output}
    with (
        mock.patch.multiple(sys, argv=["kiosko-dq", *map(str, arguments)], **streams),
        mock.patch.object(cli, "tune_process"),
        mock.patch("gc.freeze"),
        # As in a process of its own, where nothing has set up logging.
        mock.patch.object(logging.getLogger("kiosko_dq"), "propagate", False),
        pytest.raises(SystemExit) as exit_info,
    ):
        cli.main()
    texts = (stream.buffer.getvalue().decode() for stream in (output, error_output))
    return subprocess.CompletedProcess(arguments, exit_info.value.code, *texts)


def run_cli_subprocess(*arguments, answer="", **options):
    """Run a command in a subprocess, with `answer` as its standard input."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=answer,
        capture_output=True,
        encoding="utf-8",
        check=False,
        timeout=180,
        **options,
    )


def run_cli_json(*arguments):
    process = run_cli(*arguments, "--json")
    assert "Traceback" not in process.stderr, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for cells in (rows[0], *(row.values() for row in rows)):
            sheet.append(list(cells))
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path
