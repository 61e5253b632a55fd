"""Counts a batch's rows by partition and price, and finds those that join the baseline."""

from dataclasses import replace

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.pricing.accuracy import (
    DECIMAL_SHIFT,
    LEARNING_COLUMNS,
    MARKED_WRONG,
    PriceAssessment,
)
from kiosko_dq.pricing.baseline_days import AS_OF
from kiosko_dq.pricing.learned_prices import DAILY_PRICES_SCHEMA
from kiosko_dq.rules.code_arrays import CodeArray, compact_codes, downcast_codes
from kiosko_dq.rules.outcomes import find_invalid_values
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.table.parallel import split_into_slices
from kiosko_dq.validation.batch import BatchValidation
from kiosko_dq.validation.row_outcomes import RowOutcomes

_MAX_SHIFTED_SHARE = 0.5
"""A partition with a larger share of decimal shifts adds nothing to the baseline. Its file is
probably in another unit, and so are the prices of its new products, which cannot be assessed."""


def count_prices(validation: BatchValidation) -> pl.DataFrame:
    """Return a row for each partition and each entry of the batch's `PriceAssessment`.

    Saved runs store this frame. It has the entry's columns, `part`, `store`, `day`, and:

    - `rows`, of which `accepted` were accepted and `taught` join the baseline of later days;
    - `quantity`, the units sold with duplicates counted once;
    - `most`, the largest quantity on an accepted row;
    - `flagged`, whether the price failed the rule, and the product's `name`.
    """
    return _count_entries(
        validation.row_outcomes,
        replace(validation.partitions, frame=validation.counts),
        is_quarantined=validation.is_quarantined,
        product_names=_get_product_names(validation),
    )


def summarize_accepted_prices(outcomes: RowOutcomes) -> pl.DataFrame:
    """Return what a batch adds to the baseline by `day`, if none of its deliveries is blocked."""
    price_counts = _count_entries(
        outcomes, outcomes.partitions, is_quarantined=outcomes.is_quarantined
    )
    return summarize_prices_by_day(price_counts)


def _count_entries(
    outcomes: RowOutcomes,
    partitions: Partitions,
    *,
    is_quarantined: pl.Series,
    product_names: pl.Series | None = None,
) -> pl.DataFrame:
    contract = outcomes.contract
    is_beyond_tolerance = (pl.col("off_by") > outcomes.tolerance).fill_null(False)
    entries = outcomes.prices.entries.with_columns(
        flagged=is_beyond_tolerance & (contract.get_action("price") != "off"), name=product_names
    )
    partition_indexes, entry_indexes, group_by_row = _group_rows(outcomes.prices, partitions)
    counts = _count_groups(outcomes, is_quarantined, group_by_row, group_count=len(entry_indexes))

    def test_entries(condition: pl.Expr) -> np.ndarray:
        is_met = entries.select(condition.fill_null(False)).to_series().to_numpy()
        return np.asarray(is_met.take(entry_indexes))

    def count_partition_rows(condition: pl.Expr) -> np.ndarray:
        return np.bincount(partition_indexes, np.where(test_entries(condition), counts["rows"], 0))

    shifted_row_counts = count_partition_rows(pl.col("baseline_why") == DECIMAL_SHIFT)
    assessed_row_counts = count_partition_rows(pl.col("off_by").is_not_null())
    is_reliable_partition = shifted_row_counts <= _MAX_SHIFTED_SHARE * assessed_row_counts
    is_learnable = _is_learnable(contract, outcomes.tolerance)
    is_learned = test_entries(is_learnable) & is_reliable_partition.take(partition_indexes)
    counts["taught"] = np.where(is_learned, counts["taught"], 0)
    partition_keys = partitions.frame.select("part", "store", "day")[partition_indexes]
    stored_entries = entries.drop("discount", *LEARNING_COLUMNS)
    return pl.DataFrame(counts).hstack([*partition_keys, *stored_entries[entry_indexes]])


def summarize_prices_by_day(price_counts: pl.DataFrame) -> pl.DataFrame:
    """Return what `price_counts` add to the baseline, in `DAILY_PRICES_SCHEMA`."""
    learned_counts = price_counts.filter(pl.col("taught") > 0).drop_nulls("product")
    prices = learned_counts.select(
        "day",
        "store",
        "product",
        "price",
        "most",
        rows="taught",
        first_day="day",
        last_day="day",
        asked_on=pl.when("flagged").then("day"),
        quiet_rows=pl.when("flagged").then(0).otherwise("taught"),
        quiet_quantity=pl.when("flagged").then(0).otherwise("quantity"),
    )
    product_days = learned_counts.select("day", "product", days=1).unique()
    return pl.concat([DAILY_PRICES_SCHEMA.to_frame(), prices, product_days], how="diagonal_relaxed")


def _is_learnable(contract: Contract, tolerance: float) -> pl.Expr:
    """Test whether the accepted rows of a price entry may join the baseline.

    Approving a price as normal adds nothing to the baseline. If it did, it would move the reference
    price, and the price would stay normal outside the approval's days and stores.
    """
    is_valid = (
        (pl.col("price") > 0)
        & pl.col("discount").is_null()
        & ~pl.col("baseline_why").is_in([DECIMAL_SHIFT, MARKED_WRONG])
    )
    passes_baseline = (pl.col("baseline_off_by") <= tolerance).fill_null(True)
    if contract.get_action("price") in ("quarantine", "fail"):
        return is_valid & passes_baseline
    return is_valid & (passes_baseline | ~pl.col("has_limited_approval"))


def _group_rows(
    assessment: PriceAssessment, partitions: Partitions
) -> tuple[np.ndarray, np.ndarray, CodeArray]:
    """Group the rows by partition and price entry.

    Return each group's partition index, each group's entry index, and each row's group.
    """
    entry_count = max(assessment.entries.height, 1)
    pair_count = partitions.frame.height * entry_count
    partition_codes = downcast_codes(partitions.row_codes, pair_count)
    pair_codes = partition_codes * entry_count + assessment.entry_index_by_row
    group_codes, group_by_row = compact_codes(pair_codes, pair_count)
    partition_indexes, entry_indexes = np.divmod(group_codes, entry_count)
    return partition_indexes, entry_indexes, group_by_row


def _count_groups(
    outcomes: RowOutcomes, quarantine_mask: pl.Series, group_by_row: CodeArray, *, group_count: int
) -> dict[str, np.ndarray]:
    """Return the `rows`, `accepted`, `taught`, `quantity` and `most` of each group."""
    statistics = outcomes.statistics
    row_count = statistics.row_count
    is_quarantined = quarantine_mask.to_numpy()
    duplicate_rows = outcomes.surplus_rows.to_numpy()

    row_counts = np.zeros(group_count, np.int64)
    total_quantities = np.zeros(group_count)
    max_quantities = np.zeros(group_count)
    # Slices keep the temporary arrays small on a file of millions of rows.
    for row_slice in split_into_slices(row_count):
        groups = group_by_row[row_slice].astype(np.intp)
        quantities = statistics.sales.get_valid_quantities(row_slice, outcomes.rule_outcomes)
        quantities = np.nan_to_num(quantities, copy=False, posinf=0)
        start, stop = np.searchsorted(duplicate_rows, [row_slice.start, row_slice.stop])
        quantities[duplicate_rows[start:stop] - row_slice.start] = 0
        np.add.at(row_counts, groups, 1)
        np.add.at(total_quantities, groups, quantities)
        quantities[is_quarantined[row_slice]] = 0
        np.maximum.at(max_quantities, groups, quantities)

    def count_rows_except(is_excluded: pl.Series) -> np.ndarray:
        excluded_groups = group_by_row[is_excluded.arg_true().to_numpy()]
        return row_counts - np.bincount(excluded_groups, minlength=group_count)

    price_column = statistics.contract.roles.price_column
    has_invalid_price = find_invalid_values(price_column, outcomes.rule_outcomes, row_count)
    return {
        "rows": row_counts,
        "accepted": count_rows_except(quarantine_mask),
        "taught": count_rows_except(quarantine_mask | has_invalid_price),
        "quantity": total_quantities,
        "most": max_quantities,
    }


def _get_product_names(validation: BatchValidation) -> pl.Series:
    """Return the product name of each price entry, from the rows or else the reference table."""
    assessment = validation.row_outcomes.comparison.prices
    typed_table = validation.statistics.typed_table
    roles = typed_table.contract.roles
    products = assessment.entries["product"]
    row_count = len(assessment.entry_index_by_row)
    if roles.name not in typed_table.column_match.file_names or not row_count:
        reference = validation.statistics.rule_set.references.get(roles.product or "")
        names_by_product = dict(reference.display_names.iter_rows()) if reference else {}
        return products.replace_strict(names_by_product, default=None, return_dtype=pl.String)

    # Only one row of each entry is read, and rows must be selected in ascending order.
    sample_rows = np.zeros(len(products), np.uint32)
    sample_rows[assessment.entry_index_by_row] = np.arange(row_count, dtype=np.uint32)
    sort_order = np.argsort(sample_rows)
    blocks = typed_table.select_rows(pl.Series(sample_rows[sort_order]))
    sorted_names = pl.concat(block.get_labels(roles.name).to_series() for block in blocks)
    names = assessment.entries.select("product", AS_OF, name=sorted_names[np.argsort(sort_order)])
    return names.select(pl.col("name").max().over("product", AS_OF)).to_series()
