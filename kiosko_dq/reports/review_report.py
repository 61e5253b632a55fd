"""The tables and sentences that present review items, decisions and their effects."""

from collections import Counter
from collections.abc import Sequence
from datetime import date

import polars as pl

from kiosko_dq.contract.rule_kinds import get_rule_label
from kiosko_dq.pricing.accuracy import DECIMAL_SHIFT
from kiosko_dq.review.review_items import DISMISS, KEEP_PREFIX, ReviewItem
from kiosko_dq.ruleset.decisions import REOPEN, Decision, DecisionLog
from kiosko_dq.table.formatting import format_count, format_list, format_money

_CHOICE_LABELS = {
    "normal": "Also a normal price",
    "new": "New price from a date",
    "wrong": "Wrong price",
    "add": "Add to the list",
    "misspelling": "A misspelling",
    "replace": "Replaces the earlier file",
    "more_sales": "More sales",
    "expected": "Expected",
    "new_normal": "The new normal",
    "fix": "Fixed",
    "load": "Replaced by a later file",
    DISMISS: "Dismiss",
    REOPEN: "Undo",
}
CHOICE_HELP_TEXTS = {
    "normal": "It is right on every day and in every store. Its rows are released.",
    "new": "It takes the place of the old price. Its rows from that day on are released.",
    "wrong": "It is flagged from its first day on, and its rows stay in the store's file.",
    "add": "It is right, although the reference table lacks it. Its rows are released.",
    "misspelling": "It is read as a known value, in the saved files and in those to come.",
    "replace": "This file counts, in place of the earlier sales of the days that it corrects.",
    "more_sales": "Both files count.",
    "expected": "As on a holiday. The day no longer asks for a look.",
    "new_normal": "The change is here to stay. Later days are compared with the days since.",
    DISMISS: "It leaves the list, also when it happens again. No row changes.",
}
_ITEM_TABLE_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "group": pl.String(),
        "text": pl.String(),
        "reason": pl.String(),
        "decided": pl.String(),
        "lines": pl.Int64(),
        "held": pl.Int64(),
        "money": pl.Float64(),
        "first_day": pl.Date(),
        "last_day": pl.Date(),
        "stores": pl.List(pl.String),
    }
)
_LOG_TABLE_SCHEMA = pl.Schema(
    {
        "id": pl.String,
        "item": pl.String,
        "at": pl.String,
        "by": pl.String,
        "choice": pl.String,
        "text": pl.String,
        "comment": pl.String,
        "kind": pl.String,
        "is_active": pl.Boolean,
        "status": pl.String,
    }
)
_MAX_NAMED_STORES = 3
_MAX_DESCRIPTION_LENGTH = 90
_HALF_CENT = 0.005


def get_choice_label(choice: str) -> str:
    """Return the text of the button for `choice`."""
    if choice.startswith(KEEP_PREFIX):
        return f"Keep version {choice.removeprefix(KEEP_PREFIX)}"
    return _CHOICE_LABELS[choice]


def list_shared_choices(items: Sequence[ReviewItem]) -> list[str]:
    """Return the choices that can be made for all of `items` in one decision."""
    if all(item.decided for item in items):
        return [REOPEN]
    choices = [
        choice for choice in items[0].choices if all(choice in item.choices for item in items)
    ]
    # Each misspelled value needs its own correction.
    return [choice for choice in choices if choice != "misspelling" or len(items) == 1]


def build_item_table(items: Sequence[ReviewItem]) -> pl.DataFrame:
    """Return a row for each item in `_ITEM_TABLE_SCHEMA`, with `store_list` and `description`."""
    columns = {name: [getattr(item, name, None) for item in items] for name in _ITEM_TABLE_SCHEMA}
    columns["group"] = [_get_group_label(item) for item in items]
    columns["decided"] = [item.decided and get_choice_label(item.decided) for item in items]
    stores = pl.col("stores")
    unnamed_count = stores.list.len().cast(pl.Int64) - _MAX_NAMED_STORES
    store_list = pl.concat_str(
        stores.list.head(_MAX_NAMED_STORES).list.join(", "),
        pl.when(unnamed_count > 0).then(pl.format(" and {} more", unnamed_count)),
        ignore_nulls=True,
    )
    description = pl.concat_str(
        pl.format("{}: ", "decided"), "text", pl.format(" ({})", "reason"), ignore_nulls=True
    )
    return pl.DataFrame(columns, _ITEM_TABLE_SCHEMA).with_columns(
        pl.col("held").replace(0, None),
        store_list=store_list,
        description=_shorten_text(description),
    )


def _shorten_text(text: pl.Expr) -> pl.Expr:
    """Cut a text that is too long for a cell of the list after a whole word."""
    shortened = text.str.head(_MAX_DESCRIPTION_LENGTH).str.replace(r"\s+\S*$", "") + " …"
    return pl.when(text.str.len_chars() > _MAX_DESCRIPTION_LENGTH).then(shortened).otherwise(text)


def summarize_groups(item_table: pl.DataFrame) -> pl.DataFrame:
    """Return each `group` of items with its `item_count`, its `lines` and its `money`."""
    return item_table.group_by("group", maintain_order=True).agg(
        pl.sum("lines", "money"), item_count=pl.len()
    )


def build_log_table(decisions: DecisionLog) -> pl.DataFrame:
    """Return a row for each entry in `_LOG_TABLE_SCHEMA`, the latest first.

    `id` is the entry's number, because an item can have several entries.
    """
    rows = []
    for number, decision in enumerate(decisions.entries, start=1):
        is_active = decisions.active.get(decision.item) is decision
        is_undone = not is_active and decision.choice != REOPEN
        row = {
            "id": str(number),
            "item": decision.item,
            "at": decision.at and f"{decision.at:%Y-%m-%d %H:%M} UTC",
            "by": decision.by,
            "choice": _describe_choice(decision),
            "text": decision.text,
            "comment": decision.comment,
            "kind": decision.kind,
            "is_active": is_active,
            "status": "Undone" if is_undone else None,
        }
        rows.append(row)
    return pl.DataFrame(rows[::-1], _LOG_TABLE_SCHEMA)


def search_table(table: pl.DataFrame, search_text: str, *columns: str) -> pl.DataFrame:
    """Keep the rows that have every word of `search_text`, in any case, in one of `columns`."""
    row_text = pl.concat_str(columns, separator=" ", ignore_nulls=True).str.to_lowercase()
    conditions = [row_text.str.contains(word, literal=True) for word in search_text.lower().split()]
    return table.filter(True, *conditions)


def count_groups(item_table: pl.DataFrame) -> dict[str, int]:
    """Return the number of items in each group, in the order in which the groups first appear."""
    return dict(Counter(item_table["group"]))


def filter_new_items(item_table: pl.DataFrame, day: date | None) -> pl.DataFrame:
    """Keep the items that were first seen on `day` or later."""
    return item_table.filter(pl.col("first_day") >= pl.lit(day, pl.Date))


def format_headline(open_items: pl.DataFrame) -> str:
    """Return the Review page's first sentence, for a table from `build_item_table`."""
    if open_items.is_empty():
        return "Nothing is open."
    headline = f"{format_count(open_items.height, 'item is', 'items are')} open"
    first_day = open_items["first_day"].min()
    if first_day:
        qualifier = "the oldest since" if open_items.height > 1 else "since"
        headline += f", {qualifier} {first_day!s}"
    headline += "."
    quarantining_count = open_items["held"].count()
    if quarantining_count:
        headline += (
            f" {format_count(quarantining_count, 'item has', 'items have')} quarantined rows."
        )
    return headline


def describe_items(items: Sequence[ReviewItem], currency: str | None) -> str:
    """Return a summary of the selected `items`. It can contain users' text."""
    subject = format_count(len(items), "item")
    if len(items) == 1:
        subject = items[0].text.rstrip(".")
        if items[0].reason:
            subject += f" ({items[0].reason})"
    sizes = [format_count(sum(item.lines for item in items), "line")]
    quarantined_count = sum(item.held for item in items)
    if quarantined_count:
        sizes.append(f"{quarantined_count:,} in quarantine")
    if any(item.money for item in items):
        sizes.append(f"{format_money(sum(item.money for item in items), currency)} at stake")
    return f"{subject}. {', '.join(sizes)}."


def describe_occurrence(items: Sequence[ReviewItem]) -> str:
    """Return when and where `items` occurred, such as `2026-08-14 to 2026-08-16 · S01, S02`."""
    days = sorted({day for item in items for day in (item.first_day, item.last_day) if day})
    period = " to ".join(map(str, dict.fromkeys(days[:1] + days[-1:])))
    stores = sorted({store for item in items for store in item.stores})
    return " · ".join(filter(None, [period, format_list(stores)]))


def describe_decision(item_texts: Sequence[str], choice: str) -> str:
    """Return the sentence that confirms `choice` for the items with `item_texts`."""
    subject = f"{len(item_texts):,} items"
    if len(item_texts) == 1:
        subject = format_list([item_texts[0].rstrip(".")])
    return f"{subject}: {'undone' if choice == REOPEN else get_choice_label(choice).lower()}."


def describe_scope(decision: Decision) -> str:
    """Return a phrase such as ` from 2026-08-14 until 2026-08-16 in S01`, or "" for no limits.

    The first day of `wrong` is left out, because it is the item's own and nobody chose it.
    """
    text = ""
    if decision.since and decision.choice != "wrong":
        text += f" from {decision.since}"
    if decision.until:
        text += f" until {decision.until}"
    if decision.stores:
        text += f" in {format_list(decision.stores)}"
    return text


def describe_row_changes(
    released_count: int,
    removed_count: int,
    revenue_change: float,
    *,
    currency: str | None,
    is_applied: bool,
) -> str:
    """Describe a decision's effect. Released and removed rows are never netted."""
    tense = "" if is_applied else "will be "
    clauses = []
    if released_count:
        clauses.append(f"{format_count(released_count, 'row')} {tense}released")
    if removed_count:
        clauses.append(f"{format_count(removed_count, 'accepted row')} {tense}taken out")
    text = f"{' and '.join(clauses)}." if clauses else "The number of accepted rows stays the same."
    if abs(revenue_change) >= _HALF_CENT:
        if revenue_change > 0:
            verb = "rose" if is_applied else "will rise"
        else:
            verb = "fell" if is_applied else "will fall"
        text += f" Revenue {verb} by {format_money(abs(revenue_change), currency)}."
    return text


def describe_opened_items(item_count: int, is_applied: bool) -> str:
    """Describe the items that a decision opens, as a new price does for sales at the old one."""
    if not item_count:
        return ""
    verb = "opened" if is_applied else "will open"
    return f" This {verb} {format_count(item_count, 'other item')}."


def _get_group_label(item: ReviewItem) -> str:
    if item.is_day_item:
        return "Unusual day"
    if item.kind != "price":
        return get_rule_label(item.kind)
    # Most items are prices, so they are divided further. One that recurs is seldom a typing error.
    if item.why == DECIMAL_SHIFT:
        return "Slipped decimal"
    return (
        "Unusual price, one day"
        if item.first_day == item.last_day
        else "Unusual price, several days"
    )


def _describe_choice(decision: Decision) -> str:
    label = get_choice_label(decision.choice)
    if decision.choice == "new":
        return f"{label}: {decision.since}"
    if decision.means:
        return f"{label} of {decision.means}"
    return label + describe_scope(decision)
