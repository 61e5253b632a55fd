"""Works out the days and the stores to which a decision applies."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

from kiosko_dq.anomalies.exemptions import EXPECTED, NEW_NORMAL
from kiosko_dq.anomalies.model import NOTHING_ARRIVED
from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError
from kiosko_dq.review.review_items import ReviewItem
from kiosko_dq.ruleset.decisions import APPROVAL_CHOICES, Decision, make_item_id
from kiosko_dq.services.commits import get_current_time
from kiosko_dq.services.decision_request import DecisionRequest
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.catalog import Catalog
from kiosko_dq.table.formatting import format_list

_MAX_DAYS_AHEAD = timedelta(days=366)
"""An approval's date that is further ahead than this almost certainly has a mistyped year."""
_MAX_LISTED_STORES = 20


class DecisionScope(NamedTuple):
    """The days and the stores to which a decision applies. The fields are those of `Decision`."""

    since: date | None = None
    until: date | None = None
    stores: tuple[str, ...] = ()


def resolve_scope(item: ReviewItem, request: DecisionRequest, contract: Contract) -> DecisionScope:
    """Return the scope of `request` for `item`. Raise ContractError if a date cannot be right."""
    if request.choice == "wrong":
        return DecisionScope(since=item.first_day)
    if item.is_day_item and request.choice in (EXPECTED, NEW_NORMAL):
        return _resolve_day_scope(item, request)
    if request.choice in APPROVAL_CHOICES:
        _validate_approval_days(item, request, contract)
    if request.choice != "new":
        return DecisionScope(request.since, request.until, request.stores)
    first_day = request.since or item.first_day
    if first_day is None:
        raise ContractError(f"{item.text}: its sales have no day, so give the price's first day.")
    return DecisionScope(since=first_day)


def _resolve_day_scope(item: ReviewItem, request: DecisionRequest) -> DecisionScope:
    """Return the days and the stores of `request`, which default to those of the day `item`."""
    if request.choice == NEW_NORMAL:
        return DecisionScope(since=item.first_day, stores=tuple(item.stores))
    since = request.since or item.first_day or date.min
    until = request.until or max(since, item.last_day or since)
    if until < since:
        raise ContractError(f"{item.text}: the last day, {until}, is before the first, {since}.")
    # A change that lasts at one store must not hide the other stores' anomalies on those days.
    is_store_change = item.first_day != item.last_day and item.kind != NOTHING_ARRIVED
    if is_store_change and not request.is_limited:
        return DecisionScope(since, until, tuple(item.stores))
    return DecisionScope(since, until, request.stores)


def is_further_approval(earlier: Decision, request: DecisionRequest) -> bool:
    """Return whether `request` approves the price of `earlier` for other days or stores.

    The two then do not contradict each other, so both can be in force, made in either order.
    """
    leaves_other_sales = earlier.choice == "wrong" or (
        earlier.choice == "normal" and earlier.is_limited
    )
    return leaves_other_sales and request.choice in APPROVAL_CHOICES and request.is_limited


def find_further_item(
    queue: ReviewQueue, earlier: Decision, request: DecisionRequest
) -> ReviewItem | None:
    """Return the item of `earlier`'s price under an unused id, or None if `request` is in force."""
    price_key = (earlier.product, earlier.price)
    for approval in queue.decisions.list_active(request.choice):
        if (approval.product, approval.price) == price_key and request.is_repeat_of(approval):
            return None
    item_id = earlier.item
    while item_id in queue.decisions.active:
        item_id = make_item_id(earlier.kind, item_id)
    for item in queue.all_items:
        if (item.product, item.price) == price_key:
            return replace(item, id=item_id)
    raise ContractError(
        f"{earlier.text}: no sale at this price is flagged now. "
        f"To change its days or stores, reopen {earlier.item} first."
    )


def list_known_stores(
    catalog: Catalog, contract: Contract, items: Sequence[ReviewItem]
) -> list[str]:
    """Return the stores that a decision can name: saved ones, expected ones, those of `items`."""
    saved_stores = catalog.get_source_counts(contract.name)["store"].drop_nulls().unique()
    item_stores = [store for item in items for store in item.stores]
    return sorted({*saved_stores, *contract.stores, *item_stores})


def validate_stores(stores: Sequence[str], known_stores: Sequence[str]) -> None:
    """Raise ContractError for a store that is not known, since no sale would ever match it."""
    for store in stores:
        if store not in known_stores:
            choices = format_list(known_stores, _MAX_LISTED_STORES) or "none"
            raise ContractError(f"There is no store {store}. The source's stores are: {choices}.")


def _validate_approval_days(item: ReviewItem, request: DecisionRequest, contract: Contract) -> None:
    latest_day = max(get_current_time().date(), item.last_day or date.min)
    for day in filter(None, (request.since, request.until)):
        if not contract.roles.time:
            raise ContractError(
                f"{item.text}: {day} cannot apply, because the contract has no roles.time."
            )
        if day - latest_day > _MAX_DAYS_AHEAD:
            raise ContractError(f"{item.text}: {day} is more than a year ahead. Check the year.")
