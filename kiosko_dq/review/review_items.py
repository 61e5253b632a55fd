"""Turns causes into review items, each with an id, a description and the possible choices."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

import polars as pl

from kiosko_dq.anomalies.exemptions import EXPECTED, NEW_NORMAL, get_day_item_id
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import get_rule_label
from kiosko_dq.pricing import accuracy
from kiosko_dq.review.cause_table import CAUSE_KEY, CAUSES_SCHEMA, cast_causes, encode_column_name
from kiosko_dq.review.day_causes import DAY_COLUMN, list_day_choices
from kiosko_dq.ruleset.decisions import APPROVAL_CHOICES, DecisionLog, make_item_id
from kiosko_dq.table.formatting import format_price
from kiosko_dq.validation.flagged_rows import format_deviation_column

DISMISS = "dismiss"
KEEP_PREFIX = "keep-"
"""`keep-2` is the choice that keeps the second version in a key conflict."""
_MAX_VERSION_CHOICES = 12
_PRICE_FAILURE_TEXTS = {
    accuracy.DECIMAL_SHIFT: "the decimal point seems to have slipped",
    accuracy.IMPLAUSIBLE: "far outside all that this source has charged",
    accuracy.MARKED_WRONG: "marked wrong",
}

_Cause = dict[str, Any]
"""One row of a frame in `CAUSES_SCHEMA`."""


@dataclass(frozen=True)
class ReviewItem:
    """One cause to decide on. The field names are the keys of `review --json`."""

    id: str
    kind: str
    """The kind of the rule that its rows failed."""
    text: str
    lines: int
    """The number of its rows."""
    held: int
    """The number of its rows that are quarantined."""
    money: float
    """The amount at stake."""
    stores: list[str]
    first_day: date | None
    last_day: date | None
    choices: list[str]
    cause: tuple[Any, ...] = field(repr=False)
    """Its values of `CAUSE_KEY`."""
    column: str | None = None
    value: str | None = None
    product: str | None = None
    name: str | None = None
    """The product's name."""
    price: float | None = None
    reference: float | None = None
    """The normal price that is nearest to `price`."""
    why: str | None = None
    """The code from `pricing.accuracy` that says why `price` is flagged."""
    reason: str | None = None
    """The deviation of `price` and `why`, in words."""
    decided: str | None = None
    """The choice that has closed the item, although its rows are still flagged."""

    @property
    def is_day_item(self) -> bool:
        """Whether the item is an anomalous day, as opposed to a cause of flagged rows."""
        return bool(self.cause[CAUSE_KEY.index("column")] == DAY_COLUMN)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are set. The two days are always included."""
        return {
            name: value
            for name, value in vars(self).items()
            if name != "cause" and (value is not None or name in ("first_day", "last_day"))
        }


def build_date_range_item(since: date, until: date, stores: tuple[str, ...]) -> ReviewItem:
    """Return the item under which a holiday or a closure is logged before it has any anomaly."""
    cause = dict.fromkeys(CAUSE_KEY) | {"kind": "day", "column": DAY_COLUMN}
    return ReviewItem(
        id=make_item_id("days", str(since), str(until), *sorted(stores)),
        kind="day",
        text="A holiday or a closure",
        lines=0,
        held=0,
        money=0,
        stores=[],
        first_day=since,
        last_day=until,
        choices=[EXPECTED],
        cause=tuple(cause.values()),
    )


def describe_price_failure(price: pl.Expr, reference: pl.Expr, why: pl.Expr) -> pl.Expr:
    """Return a text such as `+900%, 10× the price: the decimal point seems to have slipped`."""
    explanation = why.replace_strict(_PRICE_FAILURE_TEXTS, default=None, return_dtype=pl.String)
    deviation = format_deviation_column(price, reference)
    return pl.concat_str(deviation, explanation, separator=": ", ignore_nulls=True)


def build_items(
    causes: pl.DataFrame, contract: Contract, decisions: DecisionLog
) -> list[ReviewItem]:
    """Return an item for each row of `causes`, in descending order of the amount at stake."""
    reason = describe_price_failure(pl.col("price"), pl.col("reference"), pl.col("why"))
    sorted_causes = (
        cast_causes(causes)
        .with_columns(pl.col("money").fill_null(0).round(2))
        .with_columns(reason=pl.when(kind="price").then(reason))
        .sort(-pl.col("money"), -pl.col("lines"), *CAUSE_KEY)
    )
    column_names = {encode_column_name(name): name for name in contract.columns}
    return [
        _build_item(cause, contract, decisions, column_names=column_names)
        for cause in sorted_causes.iter_rows(named=True)
    ]


def get_cause_keys(items: list[ReviewItem]) -> pl.DataFrame:
    """Return each item's `id` and its columns of `CAUSE_KEY`."""
    schema = {"id": pl.String} | {name: CAUSES_SCHEMA[name] for name in CAUSE_KEY}
    return pl.DataFrame([(item.id, *item.cause) for item in items], schema, orient="row")


def _build_item(
    cause: _Cause, contract: Contract, decisions: DecisionLog, *, column_names: dict[str, str]
) -> ReviewItem:
    """Build one item. `column_names` maps encoded column names to the contract's names."""
    item_id = _resolve_item_id(cause, decisions)
    decision = decisions.active.get(item_id)
    column = None
    if cause["column"] != DAY_COLUMN:
        column = column_names.get(cause["column"], cause["column"])
    return ReviewItem(
        id=item_id,
        kind=cause["kind"],
        text=_describe_cause(cause, column, contract),
        lines=cause["lines"],
        held=cause["held"],
        money=cause["money"],
        stores=cause["stores"],
        first_day=cause["first_day"],
        last_day=cause["last_day"],
        choices=[*_list_choices(cause, contract), DISMISS],
        cause=tuple(cause[name] for name in CAUSE_KEY),
        column=column,
        value=cause["value"],
        product=cause["product"],
        name=cause["name"],
        price=cause["price"],
        reference=cause["reference"],
        why=cause["why"],
        reason=cause["reason"],
        decided=decision.choice if decision else None,
    )


def _resolve_item_id(cause: _Cause, decisions: DecisionLog) -> str:
    """Return the id under which `cause` is open, or under which a decision has closed it."""
    if cause["column"] == DAY_COLUMN:
        return _resolve_day_item_id(cause, decisions)
    if closing_decision := decisions.closed_prices.get((cause["product"], cause["price"])):
        return closing_decision.item
    item_id = make_item_id(*(cause[name] for name in CAUSE_KEY))
    # A price that is flagged despite an approval, such as on another day, needs a new decision.
    while item_id in decisions.active and decisions.active[item_id].choice in APPROVAL_CHOICES:
        item_id = make_item_id(cause["kind"], item_id)
    return item_id


def _resolve_day_item_id(cause: _Cause, decisions: DecisionLog) -> str:
    item_id = get_day_item_id(cause["first_day"])
    if cause["first_day"] != cause["last_day"]:
        item_id = make_item_id("days", str(cause["first_day"]), cause["kind"])
    # These choices remove the anomalies that they cover, so one that remains needs a new decision.
    decided_ids = {decision.item for decision in decisions.list_active(EXPECTED, NEW_NORMAL)}
    while item_id in decided_ids:
        item_id = make_item_id("day", item_id)
    return item_id


def _describe_cause(cause: _Cause, column: str | None, contract: Contract) -> str:
    kind = cause["kind"]
    if cause["column"] == DAY_COLUMN or kind == "collision":
        return str(cause["text"])
    if kind == "correction":
        return f"{cause['text']} looks like a correction of an earlier file"
    if kind == "price":
        product = " ".join(filter(None, [cause["product"], cause["name"]]))
        text = f"{product} at {format_price(cause['price'], contract.currency)}"
        if cause["reference"]:
            text += f", against {format_price(cause['reference'], contract.currency)}"
        return text
    if kind == "orphan" and cause["value"]:
        return f"{column} {cause['value']} is not in the reference table"
    if kind == "unknown_status":
        return (
            f"{column} {cause['value']} may mean a cancelled sale: add it to the contract's "
            "sale_statuses, voids or returns"
        )
    return f"{get_rule_label(kind)} in {column}" if column else get_rule_label(kind)


def _list_choices(cause: _Cause, contract: Contract) -> list[str]:
    """Return the choices for `cause`, apart from `DISMISS`, which every item has."""
    kind = cause["kind"]
    if cause["column"] == DAY_COLUMN:
        return list_day_choices(cause)
    if kind == "collision":
        version_count = min(cause["versions"], _MAX_VERSION_CHOICES)
        return [f"{KEEP_PREFIX}{version}" for version in range(1, version_count + 1)]
    if kind == "correction":
        return ["replace", "more_sales"]
    if kind == "price":
        if cause["price"] <= 0:
            return ["wrong"]
        return ["normal", "new", "wrong"] if contract.roles.time else ["normal", "wrong"]
    if kind == "orphan" and cause["value"]:
        return ["add", "misspelling"]
    return []
