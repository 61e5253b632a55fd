"""The reasons not to trust a day that need no history: its files and rows that await a person.

No length of time makes them normal, and marking the day as expected does not hide them.
"""

from collections.abc import Iterator

import polars as pl

from kiosko_dq.anomalies.model import (
    BLOCKED,
    CORRECTION,
    UNCONFIRMED,
    UNRESOLVED,
    Anomaly,
    round_amount,
)
from kiosko_dq.anomalies.partition_counts import add_row_states
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, get_rule_label
from kiosko_dq.rules.scorecard import CAUSE_PREFIX, Scorecard
from kiosko_dq.table.formatting import format_count, format_list, format_percentage

_MAX_NAMED_CAUSES = 3
# These rules find duplicates, so they do not explain why other rows are quarantined.
_DUPLICATE_KINDS = ("repeated_key", "resend", "duplicated_batch")


def list_failing_day_rules(contract: Contract) -> list[str]:
    """Return the kinds of the day rules that the contract sets to `fail`."""
    return [
        kind
        for kind, rule_kind in RULE_KINDS.items()
        if rule_kind.scope == "day" and contract.get_action(kind) == "fail"
    ]


def iter_open_issues(day_counts: pl.DataFrame, contract: Contract) -> Iterator[Anomaly]:
    """Yield the day's blocked files, pending decisions, unresolved rows and unconfirmed roles."""
    counts = add_row_states(day_counts)
    is_pending = pl.col("is_pending").any().over("id")
    # A file of nothing but duplicates is blocked, because it has no acceptable row. It is harmless.
    has_only_duplicates = ((pl.col("unresolved") == 0) & (pl.col("rows") > 0)).all().over("id")
    blocked = counts.filter(~is_pending, ~has_only_duplicates, blocked=1)
    yield from _describe_blocked_files(blocked, contract)
    pending = counts.filter("is_pending")
    if pending.height:
        yield _describe_pending_files(pending)
    yield from _detect_unresolved_rows(counts.filter(~is_pending, blocked=0), contract)
    if contract.unconfirmed:
        roles = format_list(list(contract.unconfirmed))
        yield Anomaly(
            UNCONFIRMED,
            f"The figures may be wrong, because these columns are unconfirmed guesses: {roles}. "
            "An analyst can confirm them on the Contract page.",
        )


def _list_stores(counts: pl.DataFrame) -> tuple[str, ...]:
    return tuple(counts["store"].drop_nulls().unique().sort())


def _list_file_names(counts: pl.DataFrame) -> list[str]:
    return counts.unique("id")["file"].sort().to_list()


def _describe_blocked_files(blocked: pl.DataFrame, contract: Contract) -> Iterator[Anomaly]:
    """Yield the blocked files. One that a day rule blocked is reported under that rule's kind."""
    for kind in list_failing_day_rules(contract):
        if CAUSE_PREFIX + kind not in blocked:
            continue
        has_failed = (pl.col(CAUSE_PREFIX + kind) > 0).any().over("id")
        failed = blocked.filter(has_failed)
        blocked = blocked.filter(~has_failed)
        if failed.height:
            text = f"{_format_files_are(failed)} blocked by a rule: {get_rule_label(kind).lower()}."
            yield Anomaly(kind, text, stores=_list_stores(failed))
    if blocked.height:
        text = f"{_format_files_are(blocked)} blocked and not replaced."
        yield Anomaly(BLOCKED, text, stores=_list_stores(blocked))


def _format_files_are(counts: pl.DataFrame) -> str:
    file_names = _list_file_names(counts)
    return f"{format_list(file_names)} {'is' if len(file_names) == 1 else 'are'}"


def _describe_pending_files(pending: pl.DataFrame) -> Anomaly:
    file_names = _list_file_names(pending)
    verb = "waits" if len(file_names) == 1 else "wait"
    return Anomaly(
        CORRECTION,
        f"{format_list(file_names)} {verb} for a decision: "
        "a correction of earlier sales, or more sales?",
        stores=_list_stores(pending),
    )


def _detect_unresolved_rows(counts: pl.DataFrame, contract: Contract) -> Iterator[Anomaly]:
    """Detect quarantined rows, duplicates aside, above `max_unresolved` by count or by amount."""
    unresolved_count = int(counts["unresolved"].sum())
    if not unresolved_count:
        return
    row_share = unresolved_count / (unresolved_count + int(counts["accepted"].sum()))
    unresolved_amount = float(counts["withheld"].abs().sum())
    amount_share = 0.0
    if unresolved_amount:
        accepted_amount = float(counts["revenue"].abs().sum())
        amount_share = unresolved_amount / (unresolved_amount + accepted_amount)
    # Rounding keeps a share that equals the limit from exceeding it by a floating-point error.
    if round(max(row_share, amount_share), 9) <= contract.max_unresolved:
        return

    shares = f"{format_percentage(row_share)} of the rows"
    if amount_share:
        shares += f" and {format_percentage(amount_share)} of the money"
    affected = counts.filter(pl.col("unresolved") > 0)
    causes = [
        get_rule_label(kind).lower()
        for kind in Scorecard.from_counts(affected).causes
        if kind in RULE_KINDS
        and RULE_KINDS[kind].scope in ("cell", "row")
        and kind not in _DUPLICATE_KINDS
    ]
    text = f"{format_count(unresolved_count, 'row is', 'rows are')} quarantined, {shares}"
    if causes:
        text += f": {format_list(causes, _MAX_NAMED_CAUSES)}"
    yield Anomaly(
        UNRESOLVED,
        f"{text}.",
        stores=_list_stores(affected),
        amount=round_amount(unresolved_amount),
    )
