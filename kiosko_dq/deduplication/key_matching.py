"""Exact matching by key, between the rows of a batch and stored rows."""

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import to_business_days
from kiosko_dq.deduplication.compared_rows import describe_stored_rows, mark_earlier_rows
from kiosko_dq.deduplication.match_types import PAIRS_SCHEMA, Match, to_pairs
from kiosko_dq.deduplication.within_file import get_compared_columns
from kiosko_dq.delivery import row_hashes
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History, StoredState

# A placeholder such as 0 can be the key of any number of quarantined rows in both files.
_MAX_STORED_VERSIONS = 20


def find_key_versions(
    statistics: BatchStatistics, history: History, excluded_rows: pl.Series
) -> pl.DataFrame:
    """Return each `row` of the batch with every `stored` row that has its key.

    The result also has `part`, the stored row's `state` and `is_earlier`, `agrees` (no compared
    column has two different values) and `is_identical` (nor is any missing on one side only).
    """
    contract = statistics.contract
    candidates = history.candidate_rows
    stored_hashes = row_hashes.hash_stored_keys(candidates, contract)
    rows = row_hashes.find_rows_with_hashes(
        statistics.key_hashes, stored_hashes[stored_hashes != row_hashes.NO_KEY]
    )
    rows = rows.filter(~rows.is_in(excluded_rows.implode()))
    cells = pl.concat(block.to_frame() for block in statistics.typed_table.select_rows(rows))

    current = pl.DataFrame(
        {"row": rows, "part": statistics.get_delivery_indexes(rows)}
    ).with_row_index("current_index")
    stored = describe_stored_rows(history).with_row_index("stored_index")
    stored = stored.with_columns(key=_to_key_struct(candidates, contract))
    stored = stored.sort(pl.col("state") != StoredState.ACCEPTED, maintain_order=True).filter(
        pl.int_range(pl.len()).over("key") < _MAX_STORED_VERSIONS
    )
    versions = current.with_columns(key=_to_key_struct(cells, contract)).join(
        stored, on="key", maintain_order="left_right"
    )
    versions = mark_earlier_rows(versions, history)
    if contract.roles.time:
        days = to_business_days(cells[contract.roles.time], contract)[versions["current_index"]]
        distance = (days.to_physical() - versions["day"].to_physical()).abs()
        versions = versions.filter((distance <= contract.look_back_days).fill_null(True))

    agrees = pl.repeat(True, versions.height, eager=True)
    is_identical = agrees
    for name in get_compared_columns(contract, cells.columns):
        # Without their names, because Polars would take one such as ^a$ for a pattern.
        current_values = cells[name].alias("")[versions["current_index"]]
        stored_values = row_hashes.cast_stored_column(candidates, name, contract).values
        stored_values = stored_values.alias("")[versions["stored_index"]]
        agrees = agrees & (current_values == stored_values).fill_null(True)
        is_identical = is_identical & current_values.eq_missing(stored_values)
    return versions.select(
        "part", "row", "stored", "state", "is_earlier", agrees=agrees, is_identical=is_identical
    )


def match_keys(versions: pl.DataFrame) -> pl.DataFrame:
    """Return a pair for each row of `versions` that copies a stored row or conflicts with one.

    A row that failed a rule, or that a person rejected, is no reason to doubt one that differs.
    """
    if versions.is_empty():
        return PAIRS_SCHEMA.to_frame()
    state = pl.col("state")
    agrees = pl.col("agrees")
    is_binding = state.is_in([StoredState.ACCEPTED, StoredState.PENDING])
    # A failed row may give way to its copy, which must not happen beside a row that counts.
    is_shadowed = (state == StoredState.FAILED) & is_binding.any().over("row")
    best = (
        versions.filter(agrees | is_binding, ~is_shadowed)
        .sort("row", ~agrees, ~pl.col("is_identical"), maintain_order=True)
        .unique("row", keep="first", maintain_order=True)
    )
    match = (
        pl.when(agrees)
        .then(pl.lit(Match.KEY_COPY.value))
        .otherwise(pl.lit(Match.KEY_CONFLICT.value))
    )
    return to_pairs(best, match, is_identical=pl.col("is_identical"))


def _to_key_struct(cells: pl.DataFrame, contract: Contract) -> pl.Series:
    parts = row_hashes.get_key_parts(
        contract, lambda name: row_hashes.cast_stored_column(cells, name, contract)
    )
    return pl.DataFrame({str(at): part.to_series() for at, part in enumerate(parts)}).to_struct()
