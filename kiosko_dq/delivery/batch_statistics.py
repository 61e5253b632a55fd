"""The single pass over a batch's cells, which computes all that does not depend on history.

A batch is one delivery, or several with the same columns that are concatenated into one table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial

import numpy as np
import polars as pl
import pyarrow as pa

from kiosko_dq.contract.aliases import describe_alias_suggestions, suggest_aliases
from kiosko_dq.contract.column_matching import find_column_name, match_columns
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedBlock, TypedTable, to_business_days
from kiosko_dq.delivery import row_hashes
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.errors import AmbiguousFormatError, ReadError
from kiosko_dq.rules.outcomes import (
    RuleContext,
    RuleOutcomes,
    build_passing_outcome,
)
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.rules.row_rules import evaluate_row_rules
from kiosko_dq.rules.sales import Sales
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table.cell_edits import replace_column_values
from kiosko_dq.table.concatenation import compute_row_offsets, concat_tables
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.reading import AUTO_DETECT, Reading
from kiosko_dq.table.table import Table
from kiosko_dq.table.timestamps import UTC_TIMESTAMP
from kiosko_dq.table.uniform_formats import has_uniform_formats


@dataclass(frozen=True)
class BatchStatistics:
    """The row rules' outcomes, the sales, the partitions and the key hashes of a batch."""

    deliveries: Sequence[Delivery]
    rule_set: RuleSet
    typed_table: TypedTable
    outcomes: RuleOutcomes
    sales: Sales
    partitions: Partitions
    key_hashes: row_hashes.Hashes
    read_error: ReadError | None = None
    """Why no row could be assessed, if that is so."""

    @property
    def table(self) -> Table:
        return self.typed_table.table

    @property
    def row_count(self) -> int:
        return self.table.row_count

    @property
    def contract(self) -> Contract:
        return self.rule_set.contract

    @cached_property
    def delivery_offsets(self) -> list[int]:
        """The index of each delivery's first row, followed by the row count."""
        return compute_row_offsets([delivery.table for delivery in self.deliveries])

    def get_delivery_indexes(self, row_indexes: pl.Series) -> pl.Series:
        """Return the index of the delivery of each of `row_indexes`, as a series named `part`."""
        indexes = np.searchsorted(self.delivery_offsets, row_indexes.to_numpy(), "right") - 1
        return pl.Series("part", indexes, pl.UInt32)

    @cached_property
    def first_days(self) -> pl.Series:
        """The distinct first main days of the deliveries, ascending. A day series has several."""
        partitions = self.partitions
        main_partitions = partitions.frame.filter(~partitions.is_minor_day)
        first_days = main_partitions.group_by("part").agg(pl.min("day"))["day"]
        return first_days.drop_nulls().unique().sort()

    @cached_property
    def key_base_outcome(self) -> pl.Series:
        """An outcome in which each row with a key passes, and other rows are not assessed."""
        return build_passing_outcome(pl.Series(self.key_hashes != row_hashes.NO_KEY))

    @cached_property
    def sorted_key_hashes(self) -> row_hashes.Hashes:
        return row_hashes.sort_hashes(self.key_hashes)


def compute_batch_statistics(
    deliveries: Sequence[Delivery],
    rule_set: RuleSet,
    read_options: Reading = AUTO_DETECT,
    on_progress: Callable[[float], None] = lambda fraction: None,
    cache_parsed_columns: bool = False,
) -> list[BatchStatistics]:
    """Return the statistics of `deliveries` as one batch.

    If parsing them together could differ from parsing each alone, they are split into several.
    Set `cache_parsed_columns` if the accepted rows will be written, which trades memory for time.
    """
    scan_batch = partial(
        _scan_batch,
        rule_set=rule_set,
        read_options=read_options,
        on_progress=on_progress,
        cache_parsed_columns=cache_parsed_columns,
    )

    def scan_uniform_batches(batch: Sequence[Delivery]) -> list[BatchStatistics]:
        statistics = scan_batch(batch)
        if len(batch) == 1:
            return [statistics]
        if statistics.read_error:
            return [scan_batch([delivery]) for delivery in batch]
        if has_uniform_formats(statistics.typed_table.parser, statistics.delivery_offsets):
            return [statistics]
        middle = len(batch) // 2
        return scan_uniform_batches(batch[:middle]) + scan_uniform_batches(batch[middle:])

    return scan_uniform_batches(deliveries)


def _scan_batch(
    deliveries: Sequence[Delivery],
    *,
    rule_set: RuleSet,
    read_options: Reading,
    on_progress: Callable[[float], None],
    cache_parsed_columns: bool,
) -> BatchStatistics:
    contract = rule_set.contract
    if len(deliveries) == 1:
        # In a day series, the price book leaves each file out of its own day's baseline instead.
        rule_set = rule_set.exclude_history_files(*deliveries[0].history_file_ids)
    table = concat_tables([delivery.table for delivery in deliveries])
    column_match = match_columns(table, contract)
    if problems := column_match.list_problems():
        if suggestions := suggest_aliases(table, contract):
            problems.append(describe_alias_suggestions(suggestions, contract.name))
        return build_unreadable_statistics(deliveries[0], rule_set, ReadError(" ".join(problems)))
    for name, replacements in rule_set.decisions.misspellings.items():
        if file_name := column_match.file_names.get(find_column_name(contract, name) or ""):
            table = replace_column_values(table, file_name, replacements)

    cache_values = cache_parsed_columns or len(deliveries) > 1
    format_table = None
    if any(delivery.withdrawn_lines for delivery in deliveries):
        # The rows that remain may be ambiguous where the whole file was not.
        format_table = concat_tables([delivery.patched_table for delivery in deliveries])
    offsets = compute_row_offsets([delivery.table for delivery in deliveries])
    typed_table = TypedTable(
        table,
        contract,
        read_options,
        cache_values=cache_values,
        format_table=format_table,
        file_offsets=offsets[:-1],
    )
    arrival_times = [delivery.arrival_time for delivery in deliveries]
    context = RuleContext(rule_set, arrival_times, offsets[:-1])
    key_hashes = np.empty(table.row_count, np.uint64)

    def scan_block(block: TypedBlock) -> tuple[RuleOutcomes, Sales, Partitions]:
        outcomes = evaluate_row_rules(block, context)
        start = block.block.first_row
        key_hashes[start : start + len(block)] = row_hashes.hash_rows(block, context)
        sales = Sales.from_block(block, include_day=rule_set.has_dated_prices)
        return outcomes, sales, Partitions.from_block(block, outcomes, context)

    block_results = []
    try:
        for block_result in map_in_parallel(scan_block, typed_table.iter_blocks()):
            block_results.append(block_result)
            on_progress(len(block_results) / max(len(table.batch_sizes), 1))
    except AmbiguousFormatError as error:
        return build_unreadable_statistics(deliveries[0], rule_set, error)
    # Arrow's pool would keep the blocks' memory, and the later steps do not allocate from it.
    pa.default_memory_pool().release_unused()

    block_outcomes, block_sales, block_partitions = zip(*block_results, strict=True)
    return BatchStatistics(
        deliveries=deliveries,
        rule_set=rule_set,
        typed_table=typed_table,
        outcomes={
            rule: pl.concat([outcomes[rule] for outcomes in block_outcomes], rechunk=True)
            for rule in block_outcomes[0]
        },
        sales=Sales.concat(block_sales),
        partitions=Partitions.concat(block_partitions, _get_default_days(deliveries, contract)),
        key_hashes=key_hashes,
    )


def build_unreadable_statistics(
    delivery: Delivery, rule_set: RuleSet, read_error: ReadError
) -> BatchStatistics:
    """Return the statistics of a delivery in which no row can be assessed.

    Its stores and days are still read where possible, so that the daily status can name it.
    """
    contract = rule_set.contract
    row_count = delivery.table.row_count
    typed_table = TypedTable(delivery.table, contract)
    default_days = _get_default_days([delivery], contract)
    try:
        context = RuleContext(rule_set)
        blocks = [Partitions.from_block(block, {}, context) for block in typed_table.iter_blocks()]
        partitions = Partitions.concat(blocks, default_days)
    except AmbiguousFormatError:
        partitions = Partitions.from_row_count(row_count, default_days[0])
    # Without a newest sale, freshness is not assessed either.
    partition_frame = partitions.frame.with_columns(newest=pl.lit(None, UTC_TIMESTAMP))
    unknown_product = pl.DataFrame({"product": [None]}, {"product": pl.String})
    return BatchStatistics(
        deliveries=[delivery],
        rule_set=rule_set,
        typed_table=typed_table,
        outcomes={},
        sales=Sales(contract, unknown_product, np.zeros(row_count, np.uint8), {}),
        partitions=replace(partitions, frame=partition_frame),
        key_hashes=np.full(row_count, row_hashes.NO_KEY, np.uint64),
        read_error=read_error,
    )


def _get_default_days(deliveries: Sequence[Delivery], contract: Contract) -> list[date | None]:
    """Return each delivery's day if none of its rows has a time: from its name, or its arrival."""
    arrival_times = pl.Series(
        [delivery.arrival_time for delivery in deliveries], dtype=UTC_TIMESTAMP
    )
    if contract.roles.time:
        # A file that arrives before noon most likely holds the previous day's sales.
        arrival_times = arrival_times.dt.offset_by("-12h")
    arrival_days = to_business_days(arrival_times, contract).to_list()
    return [
        delivery.file_name_date or arrival_day
        for delivery, arrival_day in zip(deliveries, arrival_days, strict=True)
    ]
