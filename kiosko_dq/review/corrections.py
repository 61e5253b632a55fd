"""The money that a suspected correction puts at stake, beyond its own quarantined rows."""

import polars as pl

from kiosko_dq.table import dq_columns
from kiosko_dq.validation.row_filters import IS_DUPLICATE, has_failed_rule


def compute_disputed_amounts(flagged_rows: pl.DataFrame, copies: pl.DataFrame) -> pl.Series:
    """Return the `DISPUTED_AMOUNT` of each of one run's `flagged_rows`.

    `copies` is that run's duplicate listing. A duplicate stands for its own amount if the stored
    copy has none. The first row of the correction stands for the sales that the file leaves out.
    """
    amount = pl.col(dq_columns.AMOUNT).abs()
    is_earlier = pl.col(dq_columns.IS_EARLIER)
    omitted_amount = copies.filter(pl.col(dq_columns.KIND) == "omitted").select(amount.sum()).item()
    lacks_stored_amount = (is_earlier & amount.is_null()).any().over(dq_columns.GROUP)
    filled_lines = copies.filter(lacks_stored_amount & ~is_earlier)[dq_columns.LINE]

    is_filled = IS_DUPLICATE & pl.col(dq_columns.LINE).is_in(filled_lines.implode())
    is_questioned = has_failed_rule("correction")
    is_first = is_questioned & (is_questioned.cum_sum() == 1)
    return flagged_rows.select(
        pl.sum_horizontal(pl.when(is_filled).then(amount), pl.when(is_first).then(omitted_amount))
        .cast(pl.Float64)
        .alias(dq_columns.DISPUTED_AMOUNT)
    ).to_series()
