"""Predicates on flagged rows, for `ValidationResult.iter_flagged_rows`."""

import re
from datetime import date

import polars as pl

from kiosko_dq.contract.rule_kinds import RULE_KINDS, Dimension
from kiosko_dq.table import dq_columns


def has_failed_rule(*codes: str) -> pl.Expr:
    """Select the rows that fail any of `codes`. Each is a rule kind or a `kind:column` code."""
    alternatives = "|".join(map(re.escape, codes))
    return pl.col(dq_columns.RULES).str.contains(rf"(?:^|\|)(?:{alternatives})(?:[:|]|$)")


def has_failed_dimension(dimension: Dimension) -> pl.Expr:
    """Select the rows that fail any rule of `dimension`."""
    kinds = (name for name, kind in RULE_KINDS.items() if kind.dimension == dimension)
    return has_failed_rule(*kinds)


def is_in_partition(store: str | None = None, day: date | None = None) -> pl.Expr:
    """Select the rows of `store` and `day`. None matches every store, or every day."""
    matches_store = pl.col(dq_columns.STORE).eq_missing(store) | (store is None)
    matches_day = pl.col(dq_columns.DAY).eq_missing(day) | (day is None)
    return matches_store & matches_day


DUPLICATE_RULES = ("resend", "duplicated_batch")
"""The kinds of rule that set a row aside as a duplicate."""
IS_QUARANTINED = pl.col(dq_columns.QUARANTINE_FLAG)
"""Rows that are not accepted, duplicates included."""
IS_DUPLICATE = IS_QUARANTINED & has_failed_rule(*DUPLICATE_RULES)
"""Rows that are not accepted because they are copies of rows that are stored elsewhere."""
IS_WARNED = ~IS_QUARANTINED & ~pl.col(dq_columns.RULES).str.contains(r"^repeated_key:[^|]*$")
"""Accepted rows with a warning. Being the accepted copy of a repeated key is not a warning."""
