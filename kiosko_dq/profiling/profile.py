"""The profile of some files: everything that can be said about them without a contract."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, time
from functools import cache, partial
from types import MappingProxyType
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Roles
from kiosko_dq.errors import AmbiguousFormatError, ReadError
from kiosko_dq.profiling.column_summary import ColumnSummary, summarize_column
from kiosko_dq.profiling.dataset import Dataset, build_dataset
from kiosko_dq.profiling.duplicate_rows import DuplicateRows, find_duplicate_rows
from kiosko_dq.profiling.key_check import KeyCheck, check_key
from kiosko_dq.profiling.key_search import KeySearchResult, search_keys
from kiosko_dq.profiling.orphans import OrphanSummary, count_orphan_rows, find_orphans
from kiosko_dq.profiling.roles.inference import infer_roles
from kiosko_dq.profiling.roles.overrides import convert_role_columns
from kiosko_dq.profiling.text_damage import MIXED_ENCODINGS, TextDamage, find_text_damage
from kiosko_dq.profiling.time_summary import TimeSummary, summarize_time
from kiosko_dq.ruleset.reference_table import ReferenceTable
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table

MAX_LISTED_LINES = 1_000
"""The most skipped, malformed or multi-line rows that are listed for one file."""
# Up to this many repeated order ids are errors. More mean that an order has several lines.
_MAX_STRAY_REPEATS = 2
_MAX_STRAY_REPEAT_RATIO = 0.02


@dataclass(frozen=True)
class Profile:
    """The result of profiling. A malformed line counts in `rows`, and in no other statistic."""

    dataset: Dataset
    columns: tuple[ColumnSummary, ...]
    roles: Roles
    duplicates: DuplicateRows
    search_keys: Callable[[], KeySearchResult]
    """The key search is slow, so it runs on first use and the rest can be shown before it."""
    timing: TimeSummary | None
    encoding_issues: tuple[TextDamage, ...]
    key_test: KeyCheck | None = None
    orphans: tuple[OrphanSummary, ...] = ()

    @property
    def keys(self) -> KeySearchResult:
        return self.search_keys()

    @property
    def tables(self) -> Sequence[Table]:
        return self.dataset.tables

    @property
    def rows(self) -> int:
        return sum(table.row_count for table in self.tables)

    @property
    def malformed_count(self) -> int:
        return self.rows - len(self.dataset)

    @property
    def skipped_count(self) -> int:
        return sum(table.skipped_lines.height for table in self.tables)

    @property
    def duplicate_rows(self) -> int:
        """The number of rows that equal an earlier row."""
        return len(self.duplicates.row_indexes)

    @property
    def missing_cell_count(self) -> int:
        return sum(column.missing for column in self.columns)

    @property
    def damaged_cell_count(self) -> int:
        # The cells of a mixed-encodings finding are also counted under their own kind.
        return sum(issue.count for issue in self.encoding_issues if issue.kind != MIXED_ENCODINGS)

    @property
    def orphan_row_count(self) -> int:
        return count_orphan_rows(self.dataset, self.orphans)

    @property
    def suggested_key(self) -> tuple[str, ...]:
        """The likeliest key, whether or not it holds."""
        near_keys = [check.columns for check in self.keys.near_keys]
        return next(iter([*self.keys.likely_keys, *near_keys, *self.keys.minimal_keys]), ())

    @property
    def questions(self) -> list[AmbiguousFormatError]:
        return [column.ambiguity for column in self.dataset.columns.values() if column.ambiguity]

    @property
    def grain(self) -> str:
        """A sentence that says what one row appears to be."""
        if not len(self.dataset):
            return "There are no rows to go by."
        if self.keys.likely_keys:
            return f"One row for each {' + '.join(self.keys.likely_keys[0])}."
        if lines_per_order := self._lines_per_order:
            return (
                f"One row appears to be a line of an order: each {self.roles.order} has "
                f"{lines_per_order:,.2f} rows on average, and no likely key holds."
            )
        if self.keys.near_keys:
            near_key = " + ".join(self.keys.near_keys[0].columns)
            return f"One row appears to be one {near_key}, but that key fails."
        return "No identifier tells one row from another."

    @property
    def repeated_id_count(self) -> int:
        """The number of values that repeat in a column that looks intended to be the key."""
        if self.keys.likely_keys or self._lines_per_order or not self.keys.near_keys:
            return 0
        near_key = self.keys.near_keys[0]
        return near_key.repeated_keys if len(near_key.columns) == 1 else 0

    @property
    def _lines_per_order(self) -> float | None:
        """The mean row count of an order, or None unless many orders have several lines."""
        order = self.dataset.columns.get(self.roles.order or "")
        if order is None:
            return None
        filled_count = len(self.dataset) - order.missing_count
        repeat_count = filled_count - self.duplicate_rows - order.distinct_count
        if repeat_count <= max(_MAX_STRAY_REPEATS, _MAX_STRAY_REPEAT_RATIO * filled_count):
            return None
        return filled_count / order.distinct_count

    def test_key(self, column_names: Sequence[str]) -> KeyCheck:
        return check_key(self.dataset, self.duplicates, column_names)

    def find_orphans(self, column_name: str, reference: ReferenceTable) -> OrphanSummary:
        return find_orphans(self.dataset, column_name, reference)

    def to_json(self) -> dict[str, Any]:
        """Return what `kiosko-dq profile --json` prints."""
        encodings = dict.fromkeys(table.read_options.encoding for table in self.tables)
        document = {
            "rows": self.rows,
            "malformed": self.malformed_count,
            "skipped": self.skipped_count,
            "encoding": ", ".join(filter(None, encodings)) or None,
            "questions": [str(question) for question in self.questions],
            "grain": self.grain,
            "duplicate_rows": self.duplicate_rows,
            "duplicated_batch_rows": self.duplicates.batch_row_count,
            "duplicated_batches": self.duplicates.batches,
            "keys": self.keys.minimal_keys,
            "likely_keys": self.keys.likely_keys,
            "nearest_misses": self.keys.near_keys,
            "key_search_limits": self.keys.limit_notes,
            "key_test": self.key_test,
            "orphans": self.orphans,
            "encoding_issues": self.encoding_issues,
            "roles": self.roles.model_dump(exclude_none=True),
            "time": self.timing,
            "columns": self.columns,
            "files": [_describe_file(table) for table in self.tables],
        }
        return {key: _to_json_value(value) for key, value in document.items()}


def profile_tables(
    tables: Sequence[Table],
    read_options: Reading = AUTO_DETECT,
    references: Mapping[str, ReferenceTable] = MappingProxyType({}),
    key: Sequence[str] = (),
    fallback_options: Reading = AUTO_DETECT,
) -> Profile:
    """Profile `tables` together, test `key`, and look up each column of `references`.

    `read_options` overrides the formats that the files show. `fallback_options` applies where
    they show none.
    """
    if not tables:
        raise ReadError("There is no file to profile.")
    dataset = build_dataset(tables, read_options, fallback_options)
    # A misspelt column name raises here, before the slow steps.
    for column_name in (*key, *references):
        dataset.get_column(column_name)
    roles = infer_roles(dataset)
    dataset = convert_role_columns(dataset, roles)
    duplicates = find_duplicate_rows(dataset, roles.order or roles.time)
    summaries = map_in_parallel(partial(summarize_column, dataset), dataset.columns.values())
    reference_texts = [reference.values for reference in references.values()]
    return Profile(
        dataset=dataset,
        columns=tuple(summaries),
        roles=roles,
        duplicates=duplicates,
        search_keys=cache(partial(search_keys, dataset, roles, duplicates)),
        timing=summarize_time(dataset, roles),
        encoding_issues=find_text_damage(dataset, reference_texts),
        key_test=check_key(dataset, duplicates, key) if key else None,
        orphans=tuple(find_orphans(dataset, *item) for item in references.items()),
    )


def profile_first_rows(
    table: Table, row_count: int, read_options: Reading, fallback_options: Reading
) -> Profile:
    """Profile only the first `row_count` rows, which takes no longer for a larger file."""
    batch = table.take_rows(pl.int_range(min(row_count, table.row_count), eager=True)).batch
    malformed_rows = table.malformed_rows.filter(pl.col("row") < batch.num_rows)
    head = replace(
        table, batches=[batch], batch_sizes=(batch.num_rows,), malformed_rows=malformed_rows
    )
    return profile_tables([head], read_options, fallback_options=fallback_options)


def list_repeated_names(table: Table) -> list[str]:
    """Return the names that a file's header has more than once."""
    return [name for name, count in Counter(table.header).items() if name and count > 1]


def _describe_file(table: Table) -> dict[str, Any]:
    return {
        "name": table.name,
        "rows": table.row_count,
        "lines": table.line_count,
        "reading": table.read_options.model_dump(exclude_none=True),
        "repeated_column_names": list_repeated_names(table),
        "malformed": table.malformed_rows.height,
        "malformed_lines": table.malformed_rows.drop("row").head(MAX_LISTED_LINES).to_dicts(),
        "skipped": table.skipped_lines.height,
        "skipped_lines": table.skipped_lines.head(MAX_LISTED_LINES).to_dicts(),
        "rows_spanning_lines": table.multiline_rows.head(MAX_LISTED_LINES).to_dicts(),
    }


def _to_json_value(value: Any) -> Any:
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.repr]
        return {name: _to_json_value(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {_to_json_value(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return value.isoformat() if isinstance(value, date | time) else value
