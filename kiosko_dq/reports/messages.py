"""The sentences that describe results. The pages, the terminal, reports and alerts share them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from kiosko_dq.anomalies.daily_status import MAX_LEADING_REASONS, DailyStatus
from kiosko_dq.anomalies.model import (
    BLOCKED,
    CORRECTION,
    NOTHING_ARRIVED,
    OVERDUE,
    UNCONFIRMED,
    UNRESOLVED,
    Anomaly,
)
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import RULE_KINDS, Dimension, get_rule_label
from kiosko_dq.rules.scorecard import Score, Scorecard
from kiosko_dq.table.formatting import format_count, format_list, format_money, format_percentage

Severity = Literal["success", "info", "warning", "error"]


class Notice(NamedTuple):
    severity: Severity
    text: str


BANNERS = {
    "pass": Notice("success", "Trust it"),
    "warn": Notice("warning", "Usable, with warnings"),
    "quarantine": Notice("warning", "Use the accepted rows only"),
    "fail": Notice("error", "Blocked: do not use"),
    "trust": Notice("success", "Trust it"),
    "look": Notice("warning", "Take a look"),
    "stop": Notice("error", "Stop: the day is not whole"),
}
"""The banner of each file verdict and each daily status."""
DIMENSION_QUESTIONS: dict[Dimension, str] = {
    "completeness": "Is every required cell filled in?",
    "uniqueness": "Does each order appear only once?",
    "validity": "Are values readable and in range?",
    "consistency": "Do rows and references agree?",
    "accuracy": "Are prices near their usual level?",
    "freshness": "Did the sales arrive in time?",
}
AMOUNT_LABELS = {
    "overcharged": "Overcharged",
    "undercharged": "Undercharged",
    "counted_twice": "Duplicates",
}
_REASON_LABELS = {
    BLOCKED: "File blocked",
    CORRECTION: "File waits for a decision",
    UNRESOLVED: "Rows in quarantine",
    UNCONFIRMED: "Unconfirmed columns",
    "missing_store": "Sales missing",
}
_MAX_NAMED_RUNS = 3
_NO_ROW_ASSESSED = "No row could be assessed."


def format_score(score: Score) -> str:
    return "Not assessed" if score.value is None else format_percentage(score.value)


def format_tolerance(tolerance: float) -> str:
    """Format a tolerance such as 0.5 as `50%`."""
    return f"{round(tolerance * 100, 6):,g}%"


def format_flagged_count(score: Score, unit: str) -> str:
    """Return a phrase such as `2 of 12 rows flagged`."""
    plural = "deliveries" if unit == "delivery" else f"{unit}s"
    return f"{score.flagged:,} of {format_count(score.assessed, unit, plural)} flagged"


def get_file_banner(scorecard: Scorecard) -> Notice:
    """Return the banner of a file's verdict. A mere resend is blocked, but nothing is wrong."""
    if scorecard.has_only_duplicates:
        return Notice("info", "Nothing new: these sales were sent before")
    return BANNERS[scorecard.verdict]


def format_headline(scorecard: Scorecard, subject: str = "the file") -> str:
    """Summarize the verdict on `subject`: how many rows are usable, and what is wrong."""
    if scorecard.has_only_duplicates:
        if scorecard.rows == 1:
            return "The one row is a duplicate."
        return f"All {scorecard.rows:,} rows are duplicates."
    if scorecard.verdict == "fail":
        suffix = f", and {_describe_rejected_rows(scorecard)}" if scorecard.rows > 1 else ""
        return f"{subject.capitalize()} is blocked. Nothing is accepted{suffix}."
    problems = _list_problems(scorecard, is_single_file=subject == "the file")
    if not problems:
        return _format_usable_rows(scorecard)
    if len(problems) > 1:
        problems[-1] = f"and {problems[-1]}"
    sentence = ", ".join(problems)
    return f"{_format_usable_rows(scorecard)} {sentence[0].upper()}{sentence[1:]}."


def _list_problems(scorecard: Scorecard, *, is_single_file: bool) -> list[str]:
    problems = []
    if scorecard.quarantined:
        problems.append(_describe_rejected_rows(scorecard))
    freshness = scorecard.dimensions["freshness"]
    if freshness.flagged:
        # Several files may come from one store, so across files the unit is the delivery.
        if not is_single_file:
            subject = format_count(freshness.flagged, "delivery is", "deliveries are")
        elif freshness.flagged == freshness.assessed:
            subject = "the file is"
        else:
            subject = format_count(freshness.flagged, "store is", "stores are")
        problems.append(f"{subject} late")
    if "volume" in scorecard.causes:
        problems.append("the volume is unusual")
    elif any(_has_scope(kind, "day") for kind in scorecard.causes):
        problems.append("something is unusual")
    if scorecard.verdict == "warn" and not problems:
        problems.append("there are warnings")
    return problems


def _describe_rejected_rows(scorecard: Scorecard) -> str:
    """Return a clause on the rows that are not accepted, which counts the duplicates apart."""
    unresolved_count = scorecard.quarantined - scorecard.duplicates
    if not unresolved_count:
        return format_count(scorecard.duplicates, "is a duplicate", "are duplicates")
    if scorecard.accepted:
        subject = format_count(scorecard.quarantined, "is", "are")
    else:
        subject = f"all {scorecard.rows:,} rows are"
    if not scorecard.duplicates:
        return f"{subject} quarantined"
    duplicates = format_count(scorecard.duplicates, "duplicate")
    return f"{subject} set aside ({unresolved_count:,} quarantined, {duplicates})"


def _has_scope(kind: str, *scopes: str) -> bool:
    """Return whether `kind` has one of `scopes`. A later release may store an unknown kind."""
    return kind in RULE_KINDS and RULE_KINDS[kind].scope in scopes


def _format_usable_rows(scorecard: Scorecard) -> str:
    if scorecard.quarantined or not scorecard.rows:
        verb = "is" if scorecard.accepted == 1 else "are"
        return f"{scorecard.accepted:,} of {format_count(scorecard.rows, 'row')} {verb} usable."
    if scorecard.rows == 1:
        return "The one row is usable."
    return f"All {scorecard.rows:,} rows are usable."


def get_main_cause(scorecard: Scorecard) -> str:
    """Return the label of the commonest failed rule. Row rules precede file and day rules."""
    kinds = sorted(scorecard.causes, key=lambda kind: _has_scope(kind, "file", "day"))
    return next((get_rule_label(kind) for kind in kinds if kind != "repeated_key"), "")


def count_causes_by_label(scorecard: Scorecard) -> dict[str, int]:
    """Return the count of each failed rule by its label, the commonest first.

    `repeated_key` is left out, because its rows also count as `resend` or `collision`.
    """
    return {
        get_rule_label(kind): count
        for kind, count in scorecard.causes.items()
        if kind != "repeated_key"
    }


def explain_not_assessed(
    dimension: Dimension, contract: Contract | None, is_blocked: bool = False
) -> str:
    """Say why `dimension` is not assessed, and how to enable it."""
    if is_blocked or contract is None:
        return _NO_ROW_ASSESSED
    roles = contract.roles
    match dimension:
        case "accuracy" if roles.product and roles.price_column:
            return "No product here has a reference price. Add trusted history from other days."
        case "accuracy":
            return "Give the contract a product role, and a price or total role."
        case "freshness" if roles.time:
            return "It needs an arrival time, and a row with a valid time."
        case "freshness":
            return "Give the contract a time role."
        case "completeness":
            return "Mark a column as required in the contract."
        case "consistency":
            return "Give the contract a key, a reference table or a cross-column rule."
        case _:
            return _NO_ROW_ASSESSED


def format_file_alert(file_name: str, scorecard: Scorecard) -> str:
    """Return one alert line. It has only counts, because a finding's message may quote a cell."""
    line = f"{file_name}: {format_headline(scorecard)}"
    causes = [f"{label}: {count:,}" for label, count in count_causes_by_label(scorecard).items()]
    return f"{line} {', '.join(causes)}." if causes else line


def format_daily_headline(daily_status: DailyStatus) -> str:
    """Summarize the day in the sentences that follow its banner."""
    anomalies = daily_status.anomalies
    if anomalies and anomalies[0].kind == NOTHING_ARRIVED:
        return anomalies[0].text
    if anomalies and anomalies[0].kind == OVERDUE:
        summary = f"{anomalies[0].text} This is the last day received."
    elif anomalies:
        summary = f"{format_count(len(anomalies), 'thing needs', 'things need')} attention."
    elif daily_status.is_expected or not daily_status.scorecard.rows:
        summary = "This day was expected to be unusual."
    elif len(daily_status.stores) > 1:
        summary = "Every expected store has sent, and nothing is unusual."
    else:
        summary = "Nothing is unusual."
    return f"{summary} {_format_daily_rows(daily_status)}".strip()


def _format_daily_rows(daily_status: DailyStatus) -> str:
    scorecard = daily_status.scorecard
    row_states = daily_status.row_states
    if not scorecard.rows:
        return ""
    if daily_status.anomalies and not scorecard.quarantined:
        # "All rows are usable" would suggest that the day is complete.
        verb = "is" if scorecard.rows == 1 else "are"
        return f"The {format_count(scorecard.rows, 'row')} that arrived {verb} usable."
    sentence = _format_usable_rows(scorecard)
    if row_states.duplicate_count and not row_states.unresolved_count:
        return f"{sentence} The rest are duplicates."
    return sentence


def get_reason_label(kind: str) -> str:
    """Return a few words that name a kind of anomaly to a manager."""
    return _REASON_LABELS.get(kind) or get_rule_label(kind)


def format_reason(anomaly: Anomaly, currency: str | None) -> str:
    """Return the anomaly's text, followed by the amount at stake if there is one."""
    if not anomaly.amount:
        return anomaly.text
    return f"{anomaly.text} At stake: {format_money(anomaly.amount, currency)}."


def format_daily_alert(daily_status: DailyStatus) -> tuple[str, str]:
    """Return an alert's title and body. They name stores and columns, but quote no other cell."""
    contract = daily_status.contract
    _, banner_title = BANNERS[daily_status.status]
    title = f"Kiosko DQ, {contract.name} {daily_status.day or ''}: {banner_title}"
    lines = [format_daily_headline(daily_status)]
    reasons = [anomaly for anomaly in daily_status.anomalies if anomaly.text not in lines[0]]
    leading = reasons[:MAX_LEADING_REASONS]
    lines += [format_reason(anomaly.redact_cell_value(), contract.currency) for anomaly in leading]
    if omitted_count := len(reasons) - len(leading):
        lines.append(f"And {omitted_count} more.")
    return title, "\n".join(lines)


def format_saved_runs(
    run_ids: Sequence[str], was_already_saved: bool, superseded_run_ids: Sequence[str]
) -> str:
    """Say under which runs a file is saved, and which runs those supersede."""
    runs = _format_run_ids(run_ids)
    if was_already_saved:
        return f"This file was already saved, as {runs}."
    if superseded_run_ids:
        return f"Saved as {runs}. It supersedes {_format_run_ids(superseded_run_ids)}."
    return f"Saved as {runs}."


def _format_run_ids(run_ids: Sequence[str]) -> str:
    if len(run_ids) > _MAX_NAMED_RUNS:
        return format_count(len(run_ids), "run")
    return f"{'runs' if len(run_ids) > 1 else 'run'} {format_list(run_ids)}"


def format_run_summary(run: Mapping[str, Any], scorecard: Scorecard) -> str:
    """Describe a saved run in two lines. `run` is a catalog row with its summed counts."""
    saved_at = f"{datetime.fromisoformat(run['saved_at']):%Y-%m-%d %H:%M} UTC"
    author = f" by {run['saved_by']}" if run["saved_by"] else ""
    if scorecard.has_only_duplicates:
        outcome = run["block_reason"] or format_headline(scorecard)
    elif run["blocked"]:
        outcome = f"Blocked: {run['block_reason']}"
    else:
        outcome = f"{run['accepted']:,} of {format_count(run['rows'], 'row')} accepted."
    return f"{run['file']}, saved {saved_at}{author} as run {run['id']}\n{outcome}"


def format_accepted_changes(accepted_changes: Mapping[str, int]) -> list[str]:
    """Return a sentence for each file name whose accepted row count changed on revalidation."""
    sentences = []
    for file_name, change in accepted_changes.items():
        rows = f"{format_count(abs(change), 'row')} of {file_name}"
        if change > 0:
            sentences.append(f"{rows} came back, and now {'counts' if change == 1 else 'count'}.")
        elif change < 0:
            sentences.append(f"{rows} no longer {'counts' if change == -1 else 'count'}.")
    return sentences


def format_removed_rows(row_count: int) -> str:
    """Say how many accepted rows a replacement or a deletion would remove."""
    subject = format_count(row_count, "accepted row") if row_count else "No accepted row"
    return f"{subject} would vanish."


def format_read_options(read_options: Mapping[str, Any]) -> list[str]:
    """Return a line for each read option. A dict value holds one choice for each column."""
    lines = []
    for option, value in read_options.items():
        if isinstance(value, dict):
            text = ", ".join(f"{choice} in {column}" for column, choice in value.items())
        else:
            text = str(value)
        lines.append(f"{option.replace('_', ' ').capitalize()}: {text}")
    return lines
