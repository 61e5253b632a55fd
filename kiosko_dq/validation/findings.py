"""A delivery's findings, one for each failed rule, and the reasons to block the delivery."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Action, Dimension
from kiosko_dq.delivery.history import RECENT_FILE_COUNT
from kiosko_dq.delivery.model import Delivery
from kiosko_dq.rules.partitions import Partitions
from kiosko_dq.table.formatting import format_list
from kiosko_dq.validation.row_outcomes import RowOutcomes

_MAX_DAYS_SHOWN_IN_HOURS = 3
# A missing final newline suggests a truncated file only if the source's recent files all had one.
_MIN_FILES_FOR_NEWLINE_CHECK = 3


@dataclass(frozen=True)
class Finding:
    """One failed rule. The fields are the keys of a finding in `check --json`."""

    rule: str
    dimension: Dimension | None
    action: Action
    message: str
    column: str | None = None
    rows: int | None = None
    """The number of rows that failed, or None for a finding about a file or a store."""


def iter_row_findings(
    row_outcomes: RowOutcomes, partitions: Partitions
) -> Iterator[tuple[int, Finding]]:
    """Yield a delivery index and a finding for each row rule that fails in that delivery."""
    delivery_indexes = partitions.frame["part"].to_numpy()
    for rule, outcome in row_outcomes.rule_outcomes.items():
        if not outcome.any():
            continue
        failure_counts = np.bincount(delivery_indexes, partitions.count_rows(outcome))
        for delivery_index in np.flatnonzero(failure_counts).tolist():
            finding = Finding(
                rule=rule.kind,
                dimension=rule.dimension,
                action=rule.action,
                message=rule.reason,
                column=rule.column,
                rows=int(failure_counts[delivery_index]),
            )
            yield delivery_index, finding


def iter_file_findings(
    row_outcomes: RowOutcomes, lateness: pl.DataFrame
) -> Iterator[tuple[int, Finding]]:
    """Yield a delivery index and a finding for each rule that fails for a file as a whole.

    `lateness` has the `age` and `late` of each partition. Rules that are `off` are left out.
    """
    statistics = row_outcomes.statistics
    if statistics.read_error:
        return
    for delivery_index, kind, message in _iter_file_failures(row_outcomes, lateness):
        delivery = statistics.deliveries[delivery_index]
        finding = build_file_finding(statistics.contract, delivery, kind=kind, message=message)
        if finding.action != "off":
            yield delivery_index, finding


def _iter_file_failures(
    row_outcomes: RowOutcomes, lateness: pl.DataFrame
) -> Iterator[tuple[int, str, str]]:
    """Yield the delivery index, rule kind and message of each failure."""
    statistics = row_outcomes.statistics
    partitions = row_outcomes.partitions.frame.hstack(lateness)
    late_stores = partitions.filter("late").sort("newest", "store")
    max_age = f"{statistics.contract.freshness_hours:g} h"
    for delivery_index, stores, ages in late_stores.group_by("part").agg("store", "age").rows():
        labels = [
            f"{store or 'the file'} ({_format_age(age)})"
            for store, age in zip(stores, ages, strict=True)
        ]
        message = f"the newest sale was over {max_age} old: {format_list(labels, separator='; ')}"
        yield delivery_index, "late", message

    unexpected_columns = statistics.typed_table.column_match.unexpected
    missing_newlines = deque(row_outcomes.history.missing_newlines, RECENT_FILE_COUNT)
    for delivery_index, delivery in enumerate(statistics.deliveries):
        if unexpected_columns:
            noun = "column" if len(unexpected_columns) == 1 else "columns"
            names = format_list(unexpected_columns, separator="; ")
            yield delivery_index, "unexpected_column", f"not in the contract: {noun} {names}"
        if unconfirmed_roles := statistics.contract.unconfirmed:
            message = (
                f"the contract's roles are not confirmed: {', '.join(unconfirmed_roles)}. "
                "Confirm them on the Contract page, or draft again with --role"
            )
            yield delivery_index, "unconfirmed", message
        table = delivery.original_table
        has_enough_files = len(missing_newlines) >= _MIN_FILES_FOR_NEWLINE_CHECK
        if table.lacks_final_newline and has_enough_files and not any(missing_newlines):
            message = (
                "the last line has no line end, unlike this source's other files, "
                "so its last value may be cut short"
            )
            yield delivery_index, "cut_off", message
        if row_outcomes.comparison.is_day_series and table.read_options.separator:
            missing_newlines.append(table.lacks_final_newline)


def build_file_finding(
    contract: Contract, delivery: Delivery, *, kind: str, message: str
) -> Finding:
    """Return a finding about `delivery` as a whole, with the contract's action for `kind`."""
    action = contract.get_action(kind)
    if action == "fail" and (delivery.patches or delivery.is_superseded_in_part):
        # The delivery was admitted before, and neither a patch nor a later file may block it.
        action = "warn"
    return Finding(kind, RULE_KINDS[kind].dimension, action, message)


def list_forbidden_failures(findings: Sequence[Finding]) -> list[str]:
    """Return a reason to block a delivery for each of `findings` whose action is `fail`."""
    return [
        f"The contract forbids this: {finding.message.rstrip('.')}."
        for finding in findings
        if finding.action == "fail"
    ]


def list_block_reasons(
    findings: Sequence[Finding],
    *,
    row_count: int,
    quarantined_count: int,
    max_quarantined: float | None,
    duplicate_count: int = 0,
) -> list[str]:
    """Return the reasons to block a delivery, or an empty list if there are none.

    `max_quarantined` is the highest allowed share of quarantined rows, or None for no limit.
    Duplicates, which `quarantined_count` includes, are no part of that share.
    """
    reasons = list_forbidden_failures(findings)
    failed_count = quarantined_count - duplicate_count
    distinct_count = row_count - duplicate_count
    if not row_count:
        reasons.append("The file has a header but no rows.")
    elif duplicate_count == row_count and not reasons:
        reasons.append("Every row was sent before, so the file adds no sale.")
    elif quarantined_count == row_count and not reasons:
        reasons.append("No row is acceptable.")
    elif max_quarantined is not None and failed_count / max(distinct_count, 1) > max_quarantined:
        reasons.append(
            f"{failed_count:,} of {distinct_count:,} rows are faulty, over the contract's "
            f"ceiling of {max_quarantined * 100:g}%."
        )
    return reasons


def _format_age(age: timedelta) -> str:
    if age.days > _MAX_DAYS_SHOWN_IN_HOURS:
        return f"{age.days:,} days"
    return f"{age / timedelta(hours=1):.1f} h"
