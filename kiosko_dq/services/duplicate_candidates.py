"""Loads the stored rows that the deliveries of a batch may copy."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

import polars as pl

from kiosko_dq.deduplication.answers import MORE_SALES
from kiosko_dq.deduplication.candidates import link_partitions
from kiosko_dq.deduplication.stored_rows import locate_rows
from kiosko_dq.delivery import history, row_hashes
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import StoredState
from kiosko_dq.delivery.line_references import expand_line_ranges
from kiosko_dq.delivery.model import find_date_in_name
from kiosko_dq.errors import KioskoError, StorageError
from kiosko_dq.services.line_references import list_references_to
from kiosko_dq.storage.comparable_rows import ComparableRows
from kiosko_dq.storage.key_index import KeyIndex
from kiosko_dq.storage.run import Run
from kiosko_dq.storage.snapshot import Snapshot
from kiosko_dq.table import dq_columns


@dataclass(frozen=True)
class Candidates:
    """The values of `History.candidate_rows` and `History.partition_links`."""

    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    links: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: Sequence[str] = ()


def is_day_within(partitions: pl.DataFrame, days_before: int, days_after: int) -> pl.Expr:
    """Return whether `day` is within these distances of the days of `partitions`."""
    first_day = pl.lit(partitions["day"].min(), pl.Date)
    last_day = pl.lit(partitions["day"].max(), pl.Date)
    return pl.col("day").is_between(
        first_day - timedelta(days_before), last_day + timedelta(days_after)
    )


def load_candidates(
    snapshot: Snapshot,
    statistics: BatchStatistics,
    ignored_run_ids: Collection[str],
    saved_delivery_ids: Collection[str],
) -> Candidates:
    """Return the stored rows that share a key with the batch, or a partition that it may copy.

    `saved_delivery_ids` are those of the batch's deliveries that may have been saved before.
    """
    if not statistics.contract.look_back_days:
        return Candidates()
    return _CandidateLoader(snapshot, statistics, ignored_run_ids, saved_delivery_ids).load()


@dataclass
class _CandidateLoader:
    snapshot: Snapshot
    statistics: BatchStatistics
    ignored_run_ids: Collection[str]
    saved_delivery_ids: Collection[str]
    damaged_run_ids: list[str] = field(default_factory=list)

    def load(self) -> Candidates:
        links = link_partitions(self.statistics, self._other_counts)
        positions_by_run = self._find_key_positions()
        selected_ids = list({*links["run"], *positions_by_run})
        runs = self._runs.filter(pl.col("id").is_in(selected_ids)).sort("received_at")
        if not self.statistics.contract.roles.time and not self.statistics.contract.compares_keys:
            links = self._drop_other_dates(links, runs)
            runs = runs.filter(pl.col("id").is_in(links["run"].implode()))

        frames = []
        for run_id in runs["id"]:
            try:
                run = self.snapshot.open_run(run_id, verify=False)
                rows = self._read_rows(run, links.filter(run=run_id), positions_by_run.get(run_id))
                if rows is not None:
                    frames.append(self._annotate_rows(rows, run))
            except KioskoError:
                self.damaged_run_ids.append(run_id)
        notes = [
            f"Run {run_id} is damaged, so its orders could not be compared with these."
            for run_id in self.damaged_run_ids
        ]
        if not frames:
            return Candidates(notes=notes)
        feeds = _group_into_feeds(runs, self.snapshot.catalog.runs)
        links = links.with_columns(feed=pl.col("run").replace_strict(feeds, return_dtype=pl.String))
        return Candidates(pl.concat(frames, how="diagonal_relaxed"), links, notes)

    @cached_property
    def _runs(self) -> pl.DataFrame:
        """The source's runs that store any row."""
        return select_storing_runs(self.snapshot, self.statistics.contract.name)

    @cached_property
    def _other_counts(self) -> pl.DataFrame:
        """The partition counts of the other runs, within the contract's `look_back_days`."""
        day_count = self.statistics.contract.look_back_days
        is_near = is_day_within(self.statistics.partitions.frame, day_count, day_count)
        all_counts = self.snapshot.catalog.all_counts
        last_minute = pl.col("last") if "last" in all_counts else pl.lit(None, pl.Float64)
        columns = ["id", "store", "day", "rows", "accepted", "duplicates", "blocked", "stray"]
        return all_counts.select(*columns, last=last_minute).filter(
            is_near.fill_null(True),
            pl.col("id").is_in(self._runs["id"].implode()),
            ~pl.col("id").is_in(list(self.ignored_run_ids)),
        )

    def _find_key_positions(self) -> dict[str, pl.Series]:
        if not self.statistics.contract.compares_keys:
            return {}
        near_ids = set(self._other_counts["id"].unique())
        # The index caches the runs of a day together, so it is asked about whole days.
        days = self._runs.filter(pl.col("id").is_in(list(near_ids)))["day"].unique()
        runs = self._runs.filter(pl.col("day").is_in(days.implode(), nulls_equal=True))
        index = KeyIndex(self.snapshot, self.statistics.contract)
        try:
            positions = index.find_rows(runs, self.statistics.sorted_key_hashes)
        except StorageError:
            self.damaged_run_ids += [
                run_id for run_id in runs["id"] if not self._is_readable(run_id)
            ]
            runs = runs.filter(~pl.col("id").is_in(self.damaged_run_ids))
            positions = index.find_rows(runs, self.statistics.sorted_key_hashes)
        return {run_id: rows for run_id, rows in positions.items() if run_id in near_ids}

    def _is_readable(self, run_id: str) -> bool:
        try:
            run = self.snapshot.open_run(run_id, verify=False)
            rows = ComparableRows(run, self.statistics.contract)
            rows.read_other_rows([])
            for _ in rows.iter_accepted_blocks():
                pass
        except StorageError:
            return False
        return True

    def _drop_other_dates(self, links: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
        """Return `links` without those between files that name different dates.

        With no time column, a standing order has the same rows every day. Only an order id can show
        that such files overlap, and only if they are not equal altogether.
        """
        has_order_ids = self.statistics.contract.roles.order is not None
        stored_files = {run_id: file for run_id, *file in runs["id", "file", "delivery"].rows()}

        def is_comparable(part: int, run_id: str) -> bool:
            delivery = self.statistics.deliveries[part]
            file_name, delivery_id = stored_files[run_id]
            dates = {delivery.file_name_date, find_date_in_name(file_name)}
            if None in dates or len(dates) == 1:
                return True
            return has_order_ids and not delivery_id.startswith(delivery.table_hash)

        is_comparable_link = [
            is_comparable(part, run_id) for part, run_id in links["part", "run"].rows()
        ]
        return links.filter(pl.Series(is_comparable_link, dtype=pl.Boolean))

    def _read_rows(
        self, run: Run, links: pl.DataFrame, positions: pl.Series | None
    ) -> pl.DataFrame | None:
        """Return the rows of `run` in a linked partition or at `positions`, or None if none is."""
        contract = self.statistics.contract
        reader = ComparableRows(run, contract)
        if positions is None:
            positions = pl.Series(dtype=pl.Int64)

        patched_lines = [patch.line for patch in run.read_patches()] if links.height else []

        def select_candidates(rows: pl.DataFrame, has_key: pl.Series) -> pl.DataFrame:
            rows = _fill_partitions(locate_rows(rows, contract), links)
            # A patch may have moved a row out of the partition that its variant is in.
            is_patched = pl.col(dq_columns.LINE).is_in(patched_lines)
            return rows.filter(has_key | _is_linked(rows, links) | is_patched)

        frames = []
        for start, rows in reader.iter_accepted_blocks(None if links.height else positions):
            block_positions = pl.int_range(start, start + rows.height, eager=True)
            frames.append(
                select_candidates(rows, block_positions.is_in(positions.cast(pl.Int64).implode()))
            )
        if links.height or (positions >= run.record.accepted_count).any():
            rejected_lines, ignored_lines = self._list_rejected_lines(run.delivery_id)
            rows = reader.read_other_rows(rejected_lines)
            if rows.height:
                rows = rows.filter(~pl.col(dq_columns.LINE).is_in(ignored_lines))
                frames.append(select_candidates(rows, self._has_batch_key(rows)))
        # The key index may also point at a duplicate, which is not read.
        return pl.concat(frames, how="diagonal_relaxed") if frames else None

    def _has_batch_key(self, rows: pl.DataFrame) -> pl.Series:
        if not self.statistics.contract.compares_keys:
            return pl.repeat(False, rows.height, eager=True)
        hashes = row_hashes.hash_stored_keys(rows, self.statistics.contract)
        batch_hashes = self.statistics.sorted_key_hashes
        nearest = batch_hashes.take(batch_hashes.searchsorted(hashes), mode="clip")
        return pl.Series((nearest == hashes) & (hashes != row_hashes.NO_KEY))

    def _list_rejected_lines(self, delivery_id: str) -> tuple[list[int], list[int]]:
        """Return the lines of a delivery that lost a conflict, and those that lost to the batch."""
        rejected_lines = []
        ignored_lines = []
        for decision in self.statistics.rule_set.decisions.active.values():
            lines = [line for owner, line in decision.set_aside if owner == delivery_id]
            rejected_lines += lines
            if lines and not set(decision.kept).isdisjoint(self.saved_delivery_ids):
                ignored_lines += lines
        return rejected_lines, ignored_lines

    def _annotate_rows(self, rows: pl.DataFrame, run: Run) -> pl.DataFrame:
        """Add the columns that `History.candidate_rows` describes, and put `rows` in line order."""
        line = pl.col(dq_columns.LINE)
        schema = {dq_columns.STATE: pl.String, history.IS_VARIANT: pl.Boolean}
        rows = pl.concat([rows, pl.DataFrame(schema=schema)], how="diagonal_relaxed")
        rows = rows.with_columns(pl.col(history.IS_VARIANT).fill_null(False))
        is_variant = pl.col(history.IS_VARIANT)
        if rows[dq_columns.STATE].count() or rows[history.IS_VARIANT].any():
            # A variant is of no use without its row, whose state it shares.
            rows = rows.filter((~is_variant).any().over(line)).sort(line, is_variant)
            rows = rows.with_columns(pl.col(dq_columns.STATE).first().over(line))
        return rows.with_columns(
            pl.col(dq_columns.STATE).fill_null(StoredState.ACCEPTED.value),
            pl.lit(run.id).alias(dq_columns.RUN),
            pl.lit(run.record.file_name).alias(dq_columns.FILE),
            pl.lit(run.delivery_id).alias(dq_columns.DELIVERY),
            pl.lit(run.record.received_at).alias(history.RECEIVED_AT),
            line.is_in(self._find_questioned_lines(run).implode()).alias(history.IS_QUESTIONED),
            pl.lit(self._is_unrelated(run)).alias(history.IS_UNRELATED),
        )

    def _find_questioned_lines(self, run: Run) -> pl.Series:
        """Return the lines of `run` that a delivery before the batch has disputed."""
        batch_runs = self.snapshot.catalog.runs.filter(
            "is_active", pl.col("delivery").is_in(list(self.saved_delivery_ids))
        )
        received_at = min(batch_runs["received_at"], default=None)
        return expand_line_ranges(
            line_range
            for referrer, reference in list_references_to(self.snapshot.catalog, run.delivery_id)
            if reference.relation == "disputed" and (received_at is None or referrer < received_at)
            for line_range in reference.ranges
        )

    def _is_unrelated(self, run: Run) -> bool:
        """Return whether `run` waits as a correction of the batch, or was said to be none."""
        corrected_ids = set(run.record.corrects)
        for decision in self.statistics.rule_set.decisions.list_active(MORE_SALES):
            if decision.pair[:1] == (run.delivery_id,):
                corrected_ids.update(decision.pair[1:])
        return not corrected_ids.isdisjoint(self.saved_delivery_ids)


def select_storing_runs(snapshot: Snapshot, source: str) -> pl.DataFrame:
    """Return the active runs of `source` whose rows a later file can copy."""
    return snapshot.catalog.get_active_runs(source).filter(blocked=0)


def _fill_partitions(rows: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """Put each row with no time, and each variant with no store, into a linked partition."""
    day = pl.col(dq_columns.DAY).fill_null(pl.lit(links["stored_day"].max(), pl.Date))
    if history.IS_VARIANT not in rows:
        return rows.with_columns(day)
    linked_store = pl.when(history.IS_VARIANT).then(pl.lit(links["stored_store"].max(), pl.String))
    return rows.with_columns(day, pl.col(dq_columns.STORE).fill_null(linked_store))


def _is_linked(rows: pl.DataFrame, links: pl.DataFrame) -> pl.Series:
    """Return whether each of `rows` is in a stored partition of `links`."""
    on = ["stored_store", "stored_day"]
    linked = links.select(*on, is_linked=True).unique()
    partitions = rows.select(stored_store=dq_columns.STORE, stored_day=dq_columns.DAY)
    joined = partitions.join(linked, on, "left", nulls_equal=True, maintain_order="left")
    return joined["is_linked"].is_not_null()


def _group_into_feeds(runs: pl.DataFrame, all_runs: pl.DataFrame) -> dict[str, str]:
    """Return a feed for each of `runs` by id. A run shares the feed of those that it depends on."""
    deliveries = all_runs.select(depends_on="id", dependency="delivery")
    edges = (
        runs.select("delivery", "depends_on").explode("depends_on").join(deliveries, "depends_on")
    )
    parents: dict[str, str] = {}

    def find_root(delivery_id: str) -> str:
        while delivery_id in parents:
            delivery_id = parents[delivery_id]
        return delivery_id

    for delivery_id, dependency_id in edges["delivery", "dependency"].rows():
        if find_root(delivery_id) != find_root(dependency_id):
            parents[find_root(delivery_id)] = find_root(dependency_id)
    return {run_id: find_root(delivery_id) for run_id, delivery_id in runs["id", "delivery"].rows()}
