"""A commit stores an original file only with the content that was validated."""

import os

import pytest

from kiosko_dq.readers import prefetch
from tests.sales import make_sales, run_cli, run_cli_json, write_csv
from tests.services.shop import load_snapshot


@pytest.mark.parametrize("new_rows", [make_sales(3), make_sales(2, "B")], ids=["grown", "edited"])
def test_a_file_that_changes_after_it_is_read_is_not_saved(home, tmp_path, monkeypatch, new_rows):
    path = write_csv(tmp_path / "orders.csv", make_sales(2))
    os.utime(path, (0, 0))
    read_tables = prefetch.read_tables

    def read_and_overwrite(*arguments, **options):
        tables = read_tables(*arguments, **options)
        write_csv(path, new_rows)
        return tables

    with monkeypatch.context() as patch:
        patch.setattr(prefetch, "read_tables", read_and_overwrite)
        process = run_cli("check", path, "--save")
    assert process.returncode == 4
    assert "orders.csv changed while it was being checked" in process.stderr
    assert load_snapshot(home).catalog.runs.is_empty()

    (summary,) = run_cli_json("check", path, "--save")
    assert summary["accepted"] == len(new_rows)
