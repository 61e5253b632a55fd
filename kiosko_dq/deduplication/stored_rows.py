"""Turns what a run stored into typed rows under the column names of today's contract."""

from collections.abc import Sequence

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.typed_table import TypedTable, to_business_days
from kiosko_dq.delivery.history import (
    IS_QUESTIONED,
    IS_UNRELATED,
    IS_VARIANT,
    RECEIVED_AT,
    StoredState,
)
from kiosko_dq.delivery.model import Patch
from kiosko_dq.delivery.row_hashes import cast_stored_column
from kiosko_dq.rules.outcomes import format_rule_code
from kiosko_dq.table import dq_columns
from kiosko_dq.table.reading import Reading
from kiosko_dq.table.table import Table, normalize_column_name

_IS_PENDING = pl.col(dq_columns.RULES).str.contains(r"(?:^|\|)(?:collision|correction)(?:[:|]|$)")


def map_column_names(stored_contract: Contract, contract: Contract) -> dict[str, str]:
    """Return the name in `contract` of each column of `stored_contract` that has been renamed.

    A column is followed by its role, its position in the key, an alias, or its spelling.
    """
    new_names = {
        normalize_column_name(alias): name
        for name, column in contract.columns.items()
        for alias in (name, *column.aliases)
    }
    pairs = [(old, getattr(contract.roles, role)) for role, old in stored_contract.roles]
    if stored_contract.key and contract.key:
        pairs += zip(stored_contract.key.columns, contract.key.columns, strict=False)
    pairs += [(old, new_names.get(normalize_column_name(old))) for old in stored_contract.columns]
    renames: dict[str, str] = {}
    for old, new in pairs:
        is_renamed = old not in contract.columns and new not in stored_contract.columns
        if old and new and is_renamed and new not in renames.values():
            renames.setdefault(old, new)
    return renames


def rename_columns(rows: pl.DataFrame, renames: dict[str, str]) -> pl.DataFrame:
    """Apply `renames` from `map_column_names`, dropping any column that has a new name already."""
    remaining_columns = (column for column in rows if column.name not in renames.values())
    return pl.DataFrame(
        [column.alias(renames.get(column.name, column.name)) for column in remaining_columns]
    )


def locate_rows(rows: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    """Return typed `rows` with the `dq_store` and the `dq_day` that `contract` gives them."""
    roles = contract.roles
    store = cast_stored_column(rows, roles.store or "", contract).values.cast(pl.String)
    day = pl.Series(dtype=pl.Date).clear(rows.height)
    if roles.time:
        day = to_business_days(cast_stored_column(rows, roles.time, contract).values, contract)
    return rows.with_columns(store.alias(dq_columns.STORE), day.alias(dq_columns.DAY))


def mark_as_accepted(rows: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    """Return accepted rows that belong to no saved run as `History.candidate_rows`.

    They must have their `dq_run`, `dq_file`, `dq_delivery` and `dq_line`.
    """
    return locate_rows(rows, contract).with_columns(
        *(pl.lit(False).alias(name) for name in (IS_VARIANT, IS_QUESTIONED, IS_UNRELATED)),
        pl.lit(StoredState.ACCEPTED.value).alias(dq_columns.STATE),
        pl.lit("").alias(RECEIVED_AT),
    )


def parse_quarantined_rows(
    flagged: pl.DataFrame, contract: Contract, read_options: Reading, is_rejected: pl.Series
) -> pl.DataFrame:
    """Return the typed cells, `dq_line`, `dq_state` and `IS_VARIANT` of some quarantined rows.

    `flagged` has their cells as text. A row that failed a rule also gets a variant without the
    cells that failed, which a corrected copy of it agrees with.
    """
    state = (
        pl.when(is_rejected)
        .then(pl.lit(StoredState.REJECTED.value))
        .when(_IS_PENDING)
        .then(pl.lit(StoredState.PENDING.value))
        .otherwise(pl.lit(StoredState.FAILED.value))
    )
    cells = pl.DataFrame([column for column in flagged if not dq_columns.is_dq_column(column.name)])
    typed = _parse_cells(cells, contract, read_options)
    marks = flagged.select(dq_columns.LINE, state.alias(dq_columns.STATE))

    is_failed = marks[dq_columns.STATE] == StoredState.FAILED
    codes = flagged[dq_columns.RULES] + "|"
    valid_cells = []
    has_invalid_cell = is_failed & False
    for column in typed:
        # The kept copy of a resend is warned of its key, which is not invalid for that.
        is_invalid = codes.str.replace_all(r"repeated_key:[^|]*\|", "").str.contains(
            f"{format_rule_code('', column.name)}|", literal=True
        )
        is_invalid = is_invalid & column.alias("").is_not_null()
        has_invalid_cell = has_invalid_cell | is_invalid
        valid_cells.append(column.zip_with(~is_invalid, column.clear(len(column))))
    variants = pl.DataFrame(valid_cells).hstack(marks).filter(is_failed & has_invalid_cell)
    return pl.concat(
        [
            typed.hstack(marks).with_columns(pl.lit(False).alias(IS_VARIANT)),
            variants.with_columns(pl.lit(True).alias(IS_VARIANT)),
        ]
    )


def parse_unpatched_rows(
    patches: Sequence[Patch], contract: Contract, read_options: Reading
) -> pl.DataFrame:
    """Return the typed cells and `dq_line` of the patched rows as their file wrote them."""
    names = dict.fromkeys(name for patch in patches for name in patch.was)
    cells = {name: [patch.was.get(name, "") for patch in patches] for name in names}
    typed = _parse_cells(pl.DataFrame(cells), contract, read_options)
    lines = pl.Series(dq_columns.LINE, [patch.line for patch in patches], pl.UInt32)
    return typed.with_columns(lines, pl.lit(True).alias(IS_VARIANT))


def _parse_cells(cells: pl.DataFrame, contract: Contract, read_options: Reading) -> pl.DataFrame:
    typed_table = TypedTable(Table.from_frame(cells), contract, read_options)
    return pl.concat(block.to_frame() for block in typed_table.iter_blocks())
