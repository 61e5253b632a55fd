"""`ValidationResult`: the rows and counts of one or more validated deliveries."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import to_business_days
from kiosko_dq.rules.scorecard import Scorecard, concat_counts
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.row_filters import IS_QUARANTINED
lazy from kiosko_dq.patches.patch_file import format_origin

ALL_ROWS = slice(None)


class ValidationResult(ABC):
    """The outcome of validating one or more deliveries.

    A result that was just computed and one that is read from a saved run have the same interface.
    `concat` and `filter` return lazy views, so neither copies or reads any rows.
    """

    @property
    @abstractmethod
    def delivery_id(self) -> str:
        """The id of the delivery, or an empty string for a concatenation."""

    @property
    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The object that `check --json` prints."""

    @property
    @abstractmethod
    def counts(self) -> pl.DataFrame:
        """A row for each partition. `validation.partition_counts` lists the columns."""

    @property
    def counts_with_metrics(self) -> pl.DataFrame:
        """`counts` with the metrics, such as `revenue`, which may cost a pass over the rows."""
        return self.counts

    @abstractmethod
    def iter_flagged_rows(
        self, predicate: pl.Expr, page: slice = ALL_ROWS
    ) -> Iterator[pl.DataFrame]:
        """Yield, in blocks and in file order, the flagged rows that satisfy `predicate`.

        A row is flagged if it is quarantined or fails any rule. It has its cells as text and the
        `dq_` columns that `validation.flagged_rows` lists. `page` slices the selected rows.
        """

    @abstractmethod
    def iter_accepted_rows(self, *, with_amounts: bool = False) -> Iterator[pl.DataFrame]:
        """Yield the typed accepted rows, with `dq_line`, in at least one block.

        `with_amounts` adds `dq_amount`, whose sum is the `revenue` in `counts`.
        """

    @abstractmethod
    def get_price_counts(self) -> pl.DataFrame:
        """Return each price by partition. `validation.price_counts` lists the columns."""

    @abstractmethod
    def get_duplicate_rows(self) -> pl.DataFrame:
        """Return every copy of each duplicated sale, as `validation.duplicate_listing` builds."""

    @staticmethod
    def concat(results: Iterable[ValidationResult], name: str = "") -> ValidationResult:
        """Return `results` as one result, whose summary has `name` as its `file`."""
        return _CombinedResult(name, list(results))

    def filter(
        self, contract: Contract, store: str | None = None, day: date | None = None
    ) -> ValidationResult:
        """Return the part of this result that belongs to `store` and `day`. None selects all."""
        return _FilteredResult(self, contract, store, day)

    @property
    def delivery_results(self) -> Sequence[ValidationResult]:
        """A result for each delivery in this one."""
        return [self]

    @property
    def scorecard(self) -> Scorecard:
        return Scorecard.from_counts(self.counts)

    def count_flagged_rows(self, predicate: pl.Expr) -> int:
        """Return the number of flagged rows that satisfy `predicate`."""
        return sum(rows.height for rows in self.iter_flagged_rows(predicate))

    def find_results_with_rows(self, predicate: pl.Expr) -> list[ValidationResult]:
        """Return those `delivery_results` that have a flagged row that satisfies `predicate`."""
        return [result for result in self.delivery_results if result.count_flagged_rows(predicate)]

    def locate_accepted_rows(self, contract: Contract, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the `day` and `store` that each of `rows` is counted in.

        `rows` is a block of this delivery's accepted rows. A row with no valid time takes the day
        that its flag records or, if it is not flagged, its store's busiest day.
        """
        roles = contract.roles
        partitions = self.counts.filter(pl.col("accepted") > 0)
        stores = pl.Series(dtype=pl.String).clear(rows.height)
        if roles.store:
            stores = rows[roles.store].cast(pl.String)
        located = pl.DataFrame({"store": stores, dq_columns.LINE: rows[dq_columns.LINE]})
        if partitions["day"].n_unique() <= 1:
            return located.with_columns(day=pl.lit(partitions["day"].first(), pl.Date)).select(
                "day", "store"
            )

        time_day = pl.lit(None, pl.Date)
        if roles.time:
            time_day = pl.lit(to_business_days(rows[roles.time], contract))
        warned_rows = pl.concat(self.iter_flagged_rows(~IS_QUARANTINED))
        flagged_days = warned_rows.select(dq_columns.LINE, dq_columns.DAY)
        busiest_days = partitions.sort("rows", "day").group_by("store").agg(pl.col("day").last())
        return (
            located.join(flagged_days, on=dq_columns.LINE, how="left", maintain_order="left")
            .join(busiest_days, on="store", how="left", nulls_equal=True, maintain_order="left")
            .select(day=pl.coalesce(dq_columns.DAY, time_day, "day"), store="store")
        )


class _CombinedResult(ValidationResult):
    """The view that `ValidationResult.concat` returns."""

    def __init__(self, name: str, results: Sequence[ValidationResult]) -> None:
        self.name = name
        self._results = [single for result in results for single in result.delivery_results]

    @property
    def delivery_id(self) -> str:
        return ""

    @property
    def delivery_results(self) -> Sequence[ValidationResult]:
        return self._results

    @cached_property
    def counts(self) -> pl.DataFrame:
        return concat_counts(result.counts for result in self._results)

    @property
    def counts_with_metrics(self) -> pl.DataFrame:
        return concat_counts(result.counts_with_metrics for result in self._results)

    @cached_property
    def summary(self) -> dict[str, Any]:
        summaries = [result.summary for result in self._results]
        return _merge_summaries(summaries, self.scorecard) | {"file": self.name}

    def filter(
        self, contract: Contract, store: str | None = None, day: date | None = None
    ) -> ValidationResult:
        filtered = [result.filter(contract, store, day) for result in self._results]
        with_rows = [result for result in filtered if result.counts.height]
        # An empty result still needs one delivery, which supplies its columns.
        return _CombinedResult(self.name, with_rows or filtered[:1])

    def count_flagged_rows(self, predicate: pl.Expr) -> int:
        return sum(result.count_flagged_rows(predicate) for result in self._results)

    def iter_flagged_rows(
        self, predicate: pl.Expr, page: slice = ALL_ROWS
    ) -> Iterator[pl.DataFrame]:
        """Yield the flagged rows of each delivery in turn, with its file name in `dq_file`."""
        start, stop, _ = page.indices(sys.maxsize)
        for result in self._results:
            if stop <= 0:
                return
            row_count = result.count_flagged_rows(predicate)
            if start < row_count:
                file_name = pl.lit(result.summary["file"]).alias(dq_columns.FILE)
                for rows in result.iter_flagged_rows(predicate, slice(max(start, 0), stop)):
                    yield rows.with_columns(file_name)
            start -= row_count
            stop -= row_count

    def iter_accepted_rows(self, *, with_amounts: bool = False) -> Iterator[pl.DataFrame]:
        blocks = [
            rows
            for result in self._results
            for rows in result.iter_accepted_rows(with_amounts=with_amounts)
        ]
        yield pl.concat(blocks, how="diagonal_relaxed")

    def get_price_counts(self) -> pl.DataFrame:
        frames = [result.get_price_counts() for result in self._results]
        return pl.concat(frames, how="diagonal_relaxed")

    def get_duplicate_rows(self) -> pl.DataFrame:
        """Return the duplicates of all deliveries, with `dq_group` renumbered to stay unique."""
        group = pl.col(dq_columns.GROUP)
        frames = []
        group_offset = 0
        for result in self._results:
            duplicates = result.get_duplicate_rows()
            frames.append(duplicates.with_columns(group + group_offset))
            group_offset += duplicates.select(group.max() + 1).item() or 0
        return pl.concat(frames, how="diagonal_relaxed")


class _FilteredResult(ValidationResult):
    """The view of one delivery that `ValidationResult.filter` returns."""

    def __init__(
        self, result: ValidationResult, contract: Contract, store: str | None, day: date | None
    ) -> None:
        self._result = result
        self._contract = contract
        self._store = store
        self._day = day

    @property
    def delivery_id(self) -> str:
        return self._result.delivery_id

    @cached_property
    def counts(self) -> pl.DataFrame:
        return self._result.counts.filter(self._is_selected("store", "day"))

    @property
    def counts_with_metrics(self) -> pl.DataFrame:
        return self._result.counts_with_metrics.filter(self._is_selected("store", "day"))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The filtered counts and scores, with the findings of the whole file."""
        return self._result.summary | self.scorecard.to_json()

    def count_flagged_rows(self, predicate: pl.Expr) -> int:
        return self._result.count_flagged_rows(predicate & self._is_selected_row)

    def iter_flagged_rows(
        self, predicate: pl.Expr, page: slice = ALL_ROWS
    ) -> Iterator[pl.DataFrame]:
        return self._result.iter_flagged_rows(predicate & self._is_selected_row, page)

    def iter_accepted_rows(self, *, with_amounts: bool = False) -> Iterator[pl.DataFrame]:
        for rows in self._result.iter_accepted_rows(with_amounts=with_amounts):
            partitions = self._result.locate_accepted_rows(self._contract, rows)
            yield rows.filter(partitions.select(self._is_selected("store", "day")).to_series())

    def get_price_counts(self) -> pl.DataFrame:
        return self._result.get_price_counts().filter(self._is_selected("store", "day"))

    def get_duplicate_rows(self) -> pl.DataFrame:
        """Return every group that has a selected row, with its copies from other partitions."""
        is_selected = self._is_selected_row & ~pl.col(dq_columns.IS_EARLIER)
        return self._result.get_duplicate_rows().filter(is_selected.any().over(dq_columns.GROUP))

    @property
    def _is_selected_row(self) -> pl.Expr:
        return self._is_selected(dq_columns.STORE, dq_columns.DAY)

    def _is_selected(self, store_column: str, day_column: str) -> pl.Expr:
        """Return the filter as a predicate. A row with no day matches every day."""
        matches_store = pl.col(store_column).eq_missing(self._store) | (self._store is None)
        matches_day = (pl.col(day_column) == pl.lit(self._day, pl.Date)).fill_null(True)
        return matches_store & matches_day


def _merge_summaries(summaries: Sequence[dict[str, Any]], scorecard: Scorecard) -> dict[str, Any]:
    """Return one summary for `summaries`. Keys that cannot be merged come from the first."""
    merged = summaries[0] | scorecard.to_json()
    for key in ("blocked", "notes", "unusual"):
        items = (item for summary in summaries for item in summary.get(key, []))
        # Anomalies are dictionaries, which cannot be hashed, so their text identifies them.
        merged[key] = list({repr(item): item for item in items}.values())
    if scorecard.verdict != "fail":
        merged["blocked"] = []
    for key in ("repeated_keys", "volume", "lines"):
        merged[key] = {
            name: sum(summary[key][name] for summary in summaries) for name in summaries[0][key]
        }
    merged["findings"] = _merge_findings(
        finding for summary in summaries for finding in summary["findings"]
    )
    return merged


def _merge_findings(findings: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one finding for each rule and message, with the sum of their `rows`."""
    merged: dict[tuple[str, str], dict[str, Any]] = {}
    for finding in findings:
        key = (finding["rule"], finding["message"])
        if key not in merged:
            merged[key] = dict(finding)
        elif finding["rows"] is not None:
            merged[key]["rows"] += finding["rows"]
    return list(merged.values())


def select_source_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` without its `dq_` columns."""
    return pl.DataFrame([column for column in rows if not dq_columns.is_dq_column(column.name)])


def iter_quarantine_file_rows(
    result: ValidationResult, predicate: pl.Expr = IS_QUARANTINED
) -> Iterator[pl.DataFrame]:
    """Yield the flagged rows that satisfy `predicate`, with a quarantine file's columns."""
    if not isinstance(result, _CombinedResult):
        yield from to_quarantine_file_rows(result, result.iter_flagged_rows(predicate))
        return
    # Deliveries may differ in their columns, so their rows are aligned in one block.
    blocks = [
        rows
        for single in result.find_results_with_rows(predicate) or result.delivery_results[:1]
        for rows in iter_quarantine_file_rows(single, predicate)
    ]
    all_rows = pl.concat(blocks or [pl.DataFrame()], how="diagonal")
    added_columns = [column for column in all_rows if dq_columns.is_dq_column(column.name)]
    yield select_source_columns(all_rows).hstack(added_columns)


def to_quarantine_file_rows(
    result: ValidationResult, flagged_blocks: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Convert blocks of one delivery's flagged rows to the columns of a quarantine file.

    Besides the cells and reasons, those columns hold what is needed to read the edited file as a
    patch: each row's origin, its original cells, and the delivery's number and date formats.
    """
    explanation_columns = [dq_columns.LINE, dq_columns.REASONS]
    if result.summary["lines"]["malformed"]:
        explanation_columns.append(dq_columns.RAW_TEXT)
    explanation_columns.append(dq_columns.RULES)

    # The few quarantined rows may be ambiguous where the whole file was not.
    reading = result.summary["reading"]
    formats = {name for key in ("decimal", "date_order") for name in reading.get(key, {}).values()}
    format_columns = []
    if formats - {"point"}:
        format_columns.append(pl.lit(" ".join(sorted(formats))).alias(dq_columns.READ_OPTIONS))

    for rows in flagged_blocks:
        # By index, because Polars would take a name such as ^a$ for a pattern.
        cell_indexes = [
            index for index, name in enumerate(rows.columns) if not dq_columns.is_dq_column(name)
        ]
        cells = pl.selectors.by_index(cell_indexes)
        original_cells = pl.col(dq_columns.REASONS)
        if cell_indexes:
            original_cells = pl.struct(cells).struct.json_encode()
        # The id is a hash of every cell, so it is not computed for an empty block.
        delivery_id = pl.lit(result.delivery_id if rows.height else "")
        file_rows = rows.select(
            cells,
            *explanation_columns,
            format_origin(delivery_id, pl.col(dq_columns.LINE)).alias(dq_columns.ORIGIN),
            *format_columns,
            original_cells.alias(dq_columns.ORIGINAL_CELLS),
        )
        # The original cells keep the file's names, because a patch is applied to that file.
        yield file_rows.rename(result.summary.get("aliases", {}), strict=False)
