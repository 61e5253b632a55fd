"""Finds the partitions that are withheld from exports, because a day rule set to `fail` failed."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from kiosko_dq.anomalies.control_totals import find_total_mismatches
from kiosko_dq.anomalies.daily_status import compute_daily_status
from kiosko_dq.anomalies.open_issues import list_failing_day_rules
from kiosko_dq.ruleset.rule_set import RuleSet

WITHHELD_SCHEMA = pl.Schema(
    {"day": pl.Date(), "store": pl.String(), "kind": pl.String(), "text": pl.String()}
)
"""A null `store` stands for every store of the day. `kind` and `text` describe the failure."""


def find_withheld_partitions(
    counts: pl.DataFrame,
    rule_set: RuleSet,
    days: Sequence[date],
    control_totals: pl.DataFrame | None,
) -> pl.DataFrame:
    """Return a row in `WITHHELD_SCHEMA` for each withheld partition of `days`."""
    failing_kinds = list_failing_day_rules(rule_set.contract)
    if failing_kinds == ["till_total"]:
        # One join rules out most days, each of whose statuses would take a pass over its history.
        if control_totals is None:
            return WITHHELD_SCHEMA.to_frame()
        mismatched_days = set(find_total_mismatches(counts, control_totals)["day"])
        days = [day for day in days if day in mismatched_days]
    partitions = []
    for day in days:
        status = compute_daily_status(counts, rule_set, day, control_totals=control_totals)
        partitions += [
            (day, store, anomaly.kind, anomaly.text)
            for anomaly in status.anomalies
            if anomaly.kind in failing_kinds
            for store in anomaly.stores or [None]
        ]
    withheld = pl.DataFrame(partitions, WITHHELD_SCHEMA, orient="row")
    return withheld.unique(["day", "store"], keep="first", maintain_order=True)
