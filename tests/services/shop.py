"""Uses a home directory as the command line does, without starting a process for each command."""

import csv
import io
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb
import polars as pl

from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.files.input_files import find_input_files
from kiosko_dq.services import withdraw_runs
from kiosko_dq.services.check_files import check_files
from kiosko_dq.services.check_results import OutputOptions
from kiosko_dq.services.ingestion import CheckOptions
from kiosko_dq.services.row_export import PartitionFilter, iter_accepted_rows, iter_quarantined_rows
from kiosko_dq.services.saved_source import SavedSource
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.table.reading import AUTO_DETECT
from kiosko_dq.validation.result import iter_quarantine_file_rows
from tests.sales import KIOSKO_DIRECTORY, ROOT, write_csv

CONTRACT_TEXT = (KIOSKO_DIRECTORY / "contract.yaml").read_text("utf-8")
NO_KEY = {r"key:\n(  .*\n)+": ""}
BY_ORDER = NO_KEY | {"time: order_ts}": "time: order_ts, order: order_id}"}
PRICES_WARN = {"late: warn": "price: warn, collision: warn"}


def make_contract_file(replacements=None):
    """Return Kiosko's contract with each pattern of `replacements` replaced."""
    text = CONTRACT_TEXT
    for pattern, replacement in (replacements or {}).items():
        text, match_count = re.subn(pattern, replacement, text)
        assert match_count, pattern
    return ContractFile(text, (KIOSKO_DIRECTORY,))


def list_documented_queries():
    """Return the SQL queries of docs/team.md."""
    return re.findall(r"```sql\n(.*?)```", (ROOT / "docs/team.md").read_text("utf-8"), re.S)


def run_query(home, query):
    """Return the result of a query whose paths are relative to `home`."""
    with duckdb.connect() as database:
        return database.sql(query.replace("'runs", f"'{home}/runs")).pl()


def load_snapshot(home):
    return RunStore(home).load_snapshot()


def get_run_directory(home, run_id):
    return home / "runs" / load_snapshot(home).find_directory(run_id)


def read_quarantine_text(home, run_id=None):
    """Return the quarantine file of a saved run, by default the first."""
    snapshot = load_snapshot(home)
    run = snapshot.open_run(run_id or snapshot.catalog.runs["id"][0])
    return serialize_rows(iter_quarantine_file_rows(run), "csv").decode("utf-8-sig")


@cache
def _load_rule_set(contract_file, *modification_times):
    return contract_file.load()


@dataclass
class Shop:
    home: Path
    inbox: Path
    contract_file: ContractFile

    def check_all(
        self, *paths, tolerance=None, read_options=AUTO_DETECT, as_of="unknown", **output_options
    ):
        rule_set = _load_rule_set(self.contract_file, *self.contract_file.get_modification_times())
        options = CheckOptions(rule_set, as_of, read_options, tolerance)
        files = find_input_files(self.inbox / path for path in paths)
        return list(
            check_files(files, options, RunStore(self.home), OutputOptions(**output_options))
        )

    def check(self, name, rows=None, **options):
        if rows:
            write_csv(self.inbox / name, rows)
        (file_result,) = self.check_all(name, **options)
        return file_result

    def save(self, name, rows=None, **options):
        file_result = self.check(name, rows, save=True, **options)
        assert not file_result.errors
        return file_result

    def delete(self, run_id):
        return withdraw_runs.delete_run(RunStore(self.home), run_id)

    @property
    def snapshot(self):
        return load_snapshot(self.home)

    @property
    def saved_source(self):
        return SavedSource(self.snapshot, self.contract_file.contract.name)

    def export_rows(self, first_day=None, last_day=None, quarantined=False):
        iter_rows = iter_quarantined_rows if quarantined else iter_accepted_rows
        return pl.concat(iter_rows(self.saved_source, PartitionFilter(first_day, last_day)))

    def read_quarantine(self, file_result):
        text = read_quarantine_text(self.home, file_result.run_ids[0])
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def query_accepted(self):
        """Return the accepted rows that the documented SQL selects."""
        query = list_documented_queries()[0]
        if not list(self.home.glob("runs/*/accepted.parquet")):
            return pl.DataFrame()
        return run_query(
            self.home, "SELECT * " + query[query.index("FROM") : query.index("GROUP BY")]
        )

    def list_order_ids(self):
        rows = self.query_accepted()
        return sorted(rows["order_id"]) if rows.height else []
