"""Computes the metrics of each partition, which anomaly detection compares between days.

The metrics are stored with each run, so their names are part of the storage format:

| Metric | Meaning |
|---|---|
| `revenue`, `returned` | The net amount of the accepted rows, and the size of the returns in it |
| `discounts` | The discounts that `revenue` is net of |
| `withheld` | The net amount of the quarantined rows that are not duplicates |
| `biggest` | The largest accepted line amount |
| `excess` | The largest ratio of a line's quantity to its product's previous maximum, at least 1 |
| `sampled` | The number of rows from which the metrics below are computed |
| `priced` | Undiscounted rows with a reference price |
| `repriced`, `slipped` | Those of them at a price never seen before, and with a decimal shift |
| `level` | The sum of their log ratios to the reference price |
| `unknown`, `voided`, `discounted` | Rows with an unknown product, void rows, discounted rows |
| `timed`, `hour_00` to `hour_23` | Rows with a valid time, in all and by hour |
| `first`, `last`, `minutes` | The minimum, maximum and sum of their minutes in the business day |
| `orders` | Distinct orders |
| `store_name` | The store's name. It is text, and present only with that role |
| `frequent` | The frequent values of the text columns, as JSON. See `anomalies.frequent_values` |
| `METRIC:COLUMN` | See `_iter_column_metrics` |

Amounts cover every row. The other metrics describe shares, so a large file is sampled. They
leave out duplicates, which would otherwise make a day look anomalous.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from kiosko_dq.anomalies.partition_counts import HOUR_COLUMNS
from kiosko_dq.contract.model import NUMERIC_TYPES
from kiosko_dq.contract.typed_table import TypedBlock
from kiosko_dq.pricing.accuracy import DECIMAL_SHIFT, IMPLAUSIBLE, NEW_PRODUCT
from kiosko_dq.pricing.baseline_days import AS_OF
from kiosko_dq.rules.outcomes import merge_failures
from kiosko_dq.rules.partitions import get_valid_times
from kiosko_dq.rules.sales import MAX_AMOUNT
from kiosko_dq.table.dictionary_column import DictionaryColumn
from kiosko_dq.table.parallel import map_in_parallel, split_into_slices
from kiosko_dq.table.time_zones import to_wall_time
from kiosko_dq.validation.frequent_values import (
    TextCells,
    encode_frequent_values,
    select_text_cells,
)
from kiosko_dq.validation.row_outcomes import RowOutcomes

_Metrics = dict[str, np.ndarray]
"""Arrays by metric name, each with one value for each partition."""

# These two limits bound the cost of the metrics for each file.
_MAX_SAMPLE_ROWS = 100_000
_MAX_MONITORED_COLUMNS = 24
# The largest quantity of a product with fewer previous rows than this says little.
_MIN_ROWS_FOR_MAX_QUANTITY = 10
_MICROSECONDS_PER_MINUTE = 60_000_000
_MINUTES_PER_DAY = 24 * 60
# How the values of two blocks are combined, for the metrics that are not sums.
_REDUCERS: dict[str, np.ufunc] = {
    "first": np.fmin,
    "last": np.fmax,
    "biggest": np.fmax,
    "excess": np.fmax,
}


def compute_partition_metrics(row_outcomes: RowOutcomes) -> pl.DataFrame:
    """Return the metrics as columns, with one row for each partition of `row_outcomes`."""
    sample_rows = _select_sample_rows(row_outcomes)
    metrics: _Metrics = {}
    if row_outcomes.statistics.contract.roles.price_column:
        metrics |= _compute_amount_metrics(row_outcomes)
    metrics["sampled"] = row_outcomes.partitions.sum_rows(sample_rows.to_numpy())
    if row_outcomes.statistics.contract.roles.product:
        metrics |= _compute_price_metrics(row_outcomes, sample_rows)
    metrics |= _count_voids_and_discounts(row_outcomes, sample_rows)
    cell_metrics, frequent_values = _compute_cell_metrics(row_outcomes, sample_rows)
    metrics |= cell_metrics
    columns = [
        pl.Series(name, values.astype(np.float64).round(4), nan_to_null=True)
        for name, values in metrics.items()
    ]
    return pl.DataFrame([*columns, frequent_values, *_iter_store_names(row_outcomes, sample_rows)])


def _iter_store_names(row_outcomes: RowOutcomes, sample_rows: pl.Series) -> Iterator[pl.Series]:
    """Yield `store_name` from each partition's first sampled row, if the file has that role."""
    statistics = row_outcomes.statistics
    column = statistics.contract.roles.store_name
    if column not in statistics.typed_table.column_match.file_names or sample_rows.is_empty():
        return
    row_codes = row_outcomes.partitions.row_codes
    first_rows = sample_rows.filter(
        pl.Series(row_codes[sample_rows.to_numpy()]).is_first_distinct()
    )
    cells = [block.get_text(column) for block in statistics.typed_table.select_rows(first_rows)]
    names = pl.concat(block_cells.expand_to_rows(block_cells.values) for block_cells in cells)
    no_names = pl.Series("store_name", dtype=pl.String).clear(row_outcomes.partitions.frame.height)
    partition_names = pl.DataFrame({"code": row_codes[first_rows.to_numpy()], "name": names})
    partition_names = partition_names.sort("code")
    yield no_names.scatter(partition_names["code"], partition_names["name"])


def _select_sample_rows(row_outcomes: RowOutcomes) -> pl.Series:
    """Return the indexes of evenly spaced rows of each delivery, other than duplicates."""
    samples = [
        np.arange(start, end, (end - start) // _MAX_SAMPLE_ROWS + 1)
        for start, end in pairwise(row_outcomes.statistics.delivery_offsets)
    ]
    rows = pl.Series(np.concatenate(samples), dtype=pl.UInt32)
    return rows.filter(~rows.is_in(row_outcomes.surplus_rows.implode()))


def _merge_metrics(totals: _Metrics, block_metrics: _Metrics) -> None:
    """Combine the metrics of one block of rows into `totals`, in place."""
    for name, values in block_metrics.items():
        reduce = _REDUCERS.get(name, np.add)
        totals[name] = reduce(totals[name], values) if name in totals else values


def _compute_amount_metrics(row_outcomes: RowOutcomes) -> _Metrics:
    sales = row_outcomes.statistics.sales
    partitions = row_outcomes.partitions
    partition_count = partitions.frame.height
    prices = row_outcomes.comparison.prices
    is_quarantined = row_outcomes.is_quarantined.to_numpy()

    price_book = row_outcomes.comparison.price_book
    known_products = price_book.products.filter(pl.col("rows") >= _MIN_ROWS_FOR_MAX_QUANTITY)
    max_quantities = prices.entries.select(AS_OF, "product").join(
        known_products.drop_nulls("product"),
        on=[AS_OF, "product"],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )["most"]
    inverse_max_quantities = (1 / max_quantities.clip(1)).fill_null(0).to_numpy()

    def compute_slice_metrics(rows: slice) -> _Metrics:
        codes = partitions.row_codes[rows].astype(np.intp)
        amounts = _zero_invalid_amounts(sales.get_amounts(rows))
        amounts[is_quarantined[rows]] = 0
        return_rows = np.flatnonzero(amounts < 0)
        largest_lines = np.zeros(partition_count)
        np.maximum.at(largest_lines, codes, amounts)

        inverses = inverse_max_quantities.take(prices.entry_index_by_row[rows])
        quantity_ratios = sales.get_quantities(rows) * inverses
        excess_rows = np.flatnonzero((quantity_ratios > 1) & ~is_quarantined[rows])
        largest_ratios = np.ones(partition_count)
        np.maximum.at(largest_ratios, codes[excess_rows], quantity_ratios[excess_rows])
        slice_metrics = {
            "revenue": np.bincount(codes, amounts, partition_count),
            "returned": np.bincount(codes[return_rows], -amounts[return_rows], partition_count),
            "biggest": largest_lines,
            "excess": largest_ratios,
        }
        if sales.contract.roles.discount:
            discounts = _zero_invalid_amounts(sales.get_discount_amounts(rows))
            discounts[is_quarantined[rows]] = 0
            slice_metrics["discounts"] = np.bincount(codes, discounts, partition_count)
        return slice_metrics

    metrics: _Metrics = {
        "revenue": np.zeros(partition_count),
        "returned": np.zeros(partition_count),
        "biggest": np.zeros(partition_count),
        "excess": np.ones(partition_count),
    }
    slices = split_into_slices(len(is_quarantined))
    for slice_metrics in map_in_parallel(compute_slice_metrics, slices):
        _merge_metrics(metrics, slice_metrics)
    as_of = partitions.frame.with_columns(price_book.days.get_as_of(pl.col("day")))[AS_OF]
    has_known_products = as_of.is_in(known_products[AS_OF].unique().implode(), nulls_equal=True)
    metrics["excess"][~has_known_products.to_numpy()] = np.nan

    duplicate_rows = row_outcomes.resolution.duplicate_rows.to_numpy()
    withheld_rows = np.setdiff1d(np.flatnonzero(is_quarantined), duplicate_rows, assume_unique=True)
    withheld_amounts = _zero_invalid_amounts(sales.get_amounts(withheld_rows))
    metrics["withheld"] = partitions.sum_rows(withheld_rows, withheld_amounts)
    return metrics


def _zero_invalid_amounts(amounts: np.ndarray) -> np.ndarray:
    """Replace unknown and impossibly large `amounts` with 0, in place, and return them."""
    amounts[~(np.abs(amounts) < MAX_AMOUNT)] = 0
    return amounts


def _compute_price_metrics(row_outcomes: RowOutcomes, sample_rows: pl.Series) -> _Metrics:
    comparison = row_outcomes.comparison
    price = pl.col("price")
    reference_price = pl.col("usual")
    is_assessed = (price > 0) & reference_price.is_not_null() & pl.col("discount").is_null()
    known_days = comparison.price_book.list_known_days()
    has_baseline = pl.col(AS_OF).is_in(known_days.implode(), nulls_equal=True)
    entry_metrics = comparison.prices.entries.select(
        priced=is_assessed,
        repriced=is_assessed & (pl.col("off_by") > 0),
        slipped=is_assessed & (pl.col("why") == DECIMAL_SHIFT),
        # The clip keeps a few extreme prices from moving the level of all prices.
        level=pl.when(is_assessed).then((price / reference_price).log().clip(-1, 1)),
        unknown=pl.col("why").is_in([NEW_PRODUCT, IMPLAUSIBLE]) & has_baseline,
    )
    row_indexes = sample_rows.to_numpy()
    entry_indexes = comparison.prices.entry_index_by_row[row_indexes]
    row_metrics = entry_metrics.cast(pl.Float64).fill_null(0)[entry_indexes]

    product_column = row_outcomes.statistics.contract.roles.product
    orphan_outcomes = (
        outcome[sample_rows]
        for rule, outcome in row_outcomes.rule_outcomes.items()
        if (rule.kind, rule.column) == ("orphan", product_column)
    )
    is_orphan = merge_failures(orphan_outcomes, len(sample_rows))
    row_metrics = row_metrics.with_columns(pl.max_horizontal("unknown", is_orphan))
    codes = row_outcomes.partitions.row_codes.take(row_indexes).astype(np.intp)
    partition_count = row_outcomes.partitions.frame.height
    return {
        metric.name: np.bincount(codes, metric.to_numpy(), partition_count)
        for metric in row_metrics
    }


def _count_voids_and_discounts(row_outcomes: RowOutcomes, sample_rows: pl.Series) -> _Metrics:
    contract = row_outcomes.statistics.contract
    sales = row_outcomes.statistics.sales
    predicates = {}
    if contract.voids:
        predicates["voided"] = pl.col("sign") == 0
    if contract.roles.discount:
        predicates["discounted"] = pl.col("discount").is_not_null()
    row_indexes = sample_rows.to_numpy()
    sale_codes = sales.row_codes[row_indexes]
    return {
        flags.name: row_outcomes.partitions.sum_rows(row_indexes, flags.to_numpy()[sale_codes])
        for flags in sales.unit_prices.select(**predicates).cast(pl.Float64)
    }


def _compute_cell_metrics(
    row_outcomes: RowOutcomes, sample_rows: pl.Series
) -> tuple[_Metrics, pl.Series]:
    """Compute what needs the sampled cells: the time and column metrics, and frequent values."""
    statistics = row_outcomes.statistics
    partitions = row_outcomes.partitions
    partition_count = partitions.frame.height
    time_outcomes = {
        rule: outcome
        for rule, outcome in statistics.outcomes.items()
        if rule.kind in ("future", "range")
    }

    columns = list(statistics.typed_table.column_match.file_names)[:_MAX_MONITORED_COLUMNS]

    def compute_block_metrics(block: TypedBlock) -> tuple[_Metrics, TextCells]:
        rows = sample_rows.slice(block.block.first_row, len(block))
        codes = partitions.row_codes.take(rows.to_numpy()).astype(np.intp)
        block_outcomes = {rule: outcome[rows] for rule, outcome in time_outcomes.items()}
        times = get_valid_times(block, block_outcomes)
        time_metrics = _iter_time_metrics(block, times, codes, partition_count)
        column_metrics = _iter_column_metrics(block, columns, codes, partition_count)
        return dict([*time_metrics, *column_metrics]), select_text_cells(block, columns)

    if len(sample_rows) == statistics.table.row_count:
        blocks = statistics.typed_table.iter_blocks()
    else:
        blocks = statistics.typed_table.select_rows(sample_rows)
    metrics: _Metrics = {}
    text_blocks = []
    for block_metrics, text_cells in map_in_parallel(compute_block_metrics, blocks):
        _merge_metrics(metrics, block_metrics)
        text_blocks.append(text_cells)
    text_columns = text_blocks[0] if text_blocks else {}
    frequent_values = encode_frequent_values(
        text_blocks,
        partitions.row_codes.take(sample_rows.to_numpy()),
        partition_count=partition_count,
        max_counts={column: metrics[f"commonest:{column}"] for column in text_columns},
    )
    return metrics, frequent_values


def _iter_time_metrics(
    block: TypedBlock, times: pl.Series, partition_codes: np.ndarray, partition_count: int
) -> Iterator[tuple[str, np.ndarray]]:
    contract = block.contract
    if not contract.roles.time or contract.columns[contract.roles.time].type != "timestamp":
        return
    times = to_wall_time(times, contract.time_zone)
    codes = partition_codes[times.is_not_null().to_numpy()]
    epoch_minutes = times.drop_nulls().to_physical().to_numpy() // _MICROSECONDS_PER_MINUTE
    minutes = (epoch_minutes - 60 * contract.day_starts_at) % _MINUTES_PER_DAY
    for name in ("first", "last"):
        extremes = np.full(partition_count, np.nan)
        _REDUCERS[name].at(extremes, codes, minutes.astype(np.float64))
        yield name, extremes
    yield "timed", np.bincount(codes, minlength=partition_count)
    yield "minutes", np.bincount(codes, minutes, partition_count)
    hourly_counts = np.bincount(codes * 24 + minutes // 60, minlength=24 * partition_count)
    yield from zip(HOUR_COLUMNS, hourly_counts.reshape(partition_count, 24).T, strict=True)


def _iter_column_metrics(
    block: TypedBlock, columns: list[str], partition_codes: np.ndarray, partition_count: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the metrics named `METRIC:COLUMN`, and `orders`.

    Every column counts its `missing` cells and the cells with its `commonest` value. A text column
    sums its cells' `length`, and counts those with letters (`lettered`) and with lowercase letters
    (`small`). A numeric column counts `negative` and `zero` cells, and sums the base-10 logarithms
    of the others' magnitudes (`digits`).
    """
    row_counts = np.bincount(partition_codes, minlength=partition_count)

    def sum_by_partition(cells: DictionaryColumn, value_weights: pl.Series) -> np.ndarray:
        weights = value_weights.cast(pl.Float64).fill_null(0).to_numpy()
        if (weights == weights[:1]).all():
            return np.asarray(row_counts * weights[:1].sum())
        row_weights = weights if cells.codes is None else weights.take(cells.codes.to_numpy())
        return np.bincount(partition_codes, row_weights, partition_count)

    for column in columns:
        cells = block.get_text(column)
        for metric, value_weights in _describe_distinct_values(block, column).items():
            yield f"{metric}:{column}", sum_by_partition(cells, value_weights)
        value_partitions, value_counts = _count_values(cells, partition_codes, partition_count)
        commonest_counts = np.zeros(partition_count, np.int64)
        np.maximum.at(commonest_counts, value_partitions, value_counts)
        yield f"commonest:{column}", commonest_counts
        if column == block.contract.roles.order:
            yield "orders", np.bincount(value_partitions, minlength=partition_count)


def _describe_distinct_values(block: TypedBlock, column: str) -> dict[str, pl.Series]:
    """Return, by metric, what each distinct value of `column` adds to that metric."""
    texts = block.get_text(column).values
    column_type = block.contract.columns[column].type
    weights = {"missing": texts.is_null()}
    if column_type == "text":
        weights["length"] = texts.str.len_chars()
        weights["lettered"] = texts.str.contains(r"\p{L}")
        weights["small"] = texts.str.contains(r"\p{Ll}")
    elif column_type in NUMERIC_TYPES:
        numbers = block.get_typed(column).values
        weights["negative"] = numbers < 0
        weights["zero"] = numbers == 0
        weights["digits"] = numbers.cast(pl.Float64).abs().replace(0, None).log10()
    return weights


def _count_values(
    cells: DictionaryColumn, partition_codes: np.ndarray, partition_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the partition and the row count of each distinct pair of partition and value."""
    hashes = cells.expand_to_rows(cells.values.hash()).to_numpy()
    is_filled = cells.expand_to_rows(cells.values.is_not_null()).to_numpy()
    # The partition code replaces the low bits of each hash, so one sort counts all partitions.
    bit_count = partition_count.bit_length()
    shifted_hashes = hashes[is_filled] << np.uint64(bit_count)
    pairs = shifted_hashes | partition_codes[is_filled].astype(np.uint64)
    distinct_pairs, row_counts = np.unique(pairs, return_counts=True)
    return (distinct_pairs & ((1 << bit_count) - 1)).astype(np.intp), row_counts
