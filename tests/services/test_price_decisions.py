"""Price decisions apply within their scope, in any order, and undo restores the earlier result."""

import random
import shutil
from datetime import date

import pytest

from kiosko_dq.errors import ContractError
from kiosko_dq.services.price_queries import load_product_prices
from kiosko_dq.services.source_management import save_source
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.validation.row_filters import has_failed_rule
from tests.sales import make_kiosko_contract
from tests.services.review_shop import ReviewShop, make_timed_sale

LOW_PRICE = {"unit_price": "0.50"}


def make_day(day):
    return date(2026, 8, day)


def make_shop(home, action="quarantine", **changes):
    return ReviewShop(home, make_kiosko_contract(actions={"price": action}, **changes))


def save_prices(shop, day, prices):
    """Save one sale at each of `prices`, with an order id such as `14-1.95`."""
    rows = [make_timed_sale(f"{day}-{price}", day, unit_price=price) for price in prices]
    shop.save(f"{day}.csv", rows)


def find_price_item(shop, price):
    (item,) = [item for item in shop.load_review().all_items if item.price == price]
    return item


def list_flagged_orders(shop):
    source = shop.saved_source
    return sorted(
        order_id
        for run in source.open_runs(source.counts)
        for rows in run.iter_flagged_rows(has_failed_rule("price"))
        for order_id in rows["order_id"]
    )


def get_state(shop):
    """Return all that price decisions determine: accepted rows, flagged rows and open items."""
    items = [(item.price, item.lines, item.money) for item in shop.list_items("price")]
    return shop.list_accepted(), list_flagged_orders(shop), items


@pytest.mark.parametrize("action", ["quarantine", "warn"])
def test_promotion_of_several_prices_is_one_decision_that_ends(home, action):
    shop = make_shop(home, action)

    def save_day(day):
        rows = [
            make_timed_sale(f"{day}-usual", day),
            make_timed_sale(f"{day}-bar", day, **LOW_PRICE),
            make_timed_sale(f"{day}-meal", day, product_id="P004", **LOW_PRICE),
            make_timed_sale(f"{day}-S02", day, store_id="S02", **LOW_PRICE),
        ]
        shop.save(f"{day}.csv", rows)

    for day in (14, 15, 16):
        save_day(day)
    scope = {"since": make_day(14), "until": make_day(15), "stores": ("S01",)}
    assert len(shop.decide(shop.list_items("price"), "normal", **scope).decisions) == 2
    save_day(31)
    outside_scope = [f"{day}-{name}" for day in (16, 31) for name in ("S02", "bar", "meal")]
    assert list_flagged_orders(shop) == ["14-S02", "15-S02", *outside_scope]


def test_item_can_be_approved_for_one_store_after_another(home):
    shop = make_shop(home)
    stores = ("S01", "S02", "S03")
    rows = [make_timed_sale(store, store_id=store, **LOW_PRICE) for store in stores]
    shop.save("14.csv", [make_timed_sale("A"), *rows])
    item = shop.get_item("price")
    for store in ("S01", "S02", "S02"):
        shop.decide(item, "normal", stores=(store,))
    assert shop.list_accepted() == ["A", "S01", "S02"]
    assert len(shop.load_review().decisions.entries) == 2
    with pytest.raises(ContractError, match=r"decided as normal in S01\. Reopen it first"):
        shop.decide(item, "normal")


@pytest.mark.parametrize("choices", [("new", "wrong"), ("wrong", "new")])
def test_earlier_sales_at_a_new_price_are_wrong_but_later_ones_pass(home, choices):
    shop = make_shop(home)
    save_prices(shop, 14, ["1.20", "1.95"])
    save_prices(shop, 15, ["1.20", "1.95"])
    for choice in choices:
        since = make_day(15) if choice == "new" else None
        shop.decide(find_price_item(shop, 1.95), choice, since=since)
    save_prices(shop, 16, ["1.95"])
    assert list_flagged_orders(shop) == ["14-1.95"]
    assert shop.list_items("price") == []


def test_wrong_price_flags_the_later_saved_sales_where_prices_only_warn(home):
    shop = make_shop(home, "warn")
    for day in (14, 15, 16):
        save_prices(shop, day, ["1.20", "2.00"])
    assert list_flagged_orders(shop) == ["14-2.00"]
    item = shop.get_item("price")
    shop.decide(item, "wrong")
    assert list_flagged_orders(shop) == ["14-2.00", "15-2.00", "16-2.00"]
    shop.decide(item, "reopen")
    assert list_flagged_orders(shop) == ["14-2.00"]


def test_approval_in_the_contract_is_undone_in_the_saved_days(home):
    approval = {"product": "P002", "price": 3, "kind": "normal"}
    shop = make_shop(home, prices=dict(make_kiosko_contract().prices) | {"approvals": [approval]})
    save_prices(shop, 14, ["1.20", "3.00"])
    (entry,) = shop.load_review().decisions.entries
    assert shop.decide(entry.item, "reopen").difference.rows_removed == 1
    save_prices(shop, 15, ["1.20", "3.00"])
    assert shop.list_accepted() == ["14-1.20", "15-1.20"]


def test_an_undone_approval_leaves_the_saved_contract_and_can_be_stated_again(home):
    approval = {"product": "P002", "price": 3, "kind": "normal"}
    shop = make_shop(home, prices=dict(make_kiosko_contract().prices) | {"approvals": [approval]})
    rule_set = shop.contract_file.load()
    save_source(RunStore(home), rule_set)
    save_prices(shop, 14, ["1.20", "3.00"])
    (entry,) = shop.load_review().decisions.entries
    shop.decide(entry.item, "reopen", dry_run=True)
    assert ContractFile.find("kiosko").contract.prices.approvals
    shop.decide(entry.item, "reopen")
    assert ContractFile.find("kiosko").contract.prices.approvals == ()

    save_source(RunStore(home), rule_set)
    save_prices(shop, 15, ["1.20", "3.00"])
    assert "15-3.00" in shop.list_accepted()


def test_preview_counts_released_and_removed_rows_of_one_file_apart(home):
    shop = make_shop(home)
    save_prices(shop, 14, ["1.20", "3.00", "3.10"])
    difference = shop.decide(find_price_item(shop, 3), "new", dry_run=True).difference
    assert (difference.rows_added, difference.rows_removed) == (2, 1)


def test_approved_sales_stay_in_the_price_history_of_their_product(home):
    shop = make_shop(home)
    save_prices(shop, 14, ["1.20", "3.00"])
    shop.decide(shop.get_item("price"), "normal")
    prices = load_product_prices(shop.saved_source.rule_set, shop.load_review(), "P002")
    day_prices = prices.filter(day=make_day(14)).sort("price")
    assert day_prices["price", "flagged", "rows"].rows() == [(1.2, False, 1), (3, False, 1)]


def test_invalid_scope_is_refused(home):
    shop = make_shop(home)
    save_prices(shop, 14, ["1.20", "3.00"])
    item = shop.get_item("price")
    for choice, scope, message in [
        ("new", {"since": date(2206, 8, 15)}, "2206-08-15 is more than a year ahead"),
        ("normal", {"since": make_day(15), "until": make_day(14)}, "is before the first"),
        ("normal", {"stores": ("S1",)}, "There is no store S1. The source's stores are: S01"),
        ("new", {"until": make_day(15)}, "apply only to normal and expected"),
        ("wrong", {"since": make_day(15)}, "A first day applies only to"),
    ]:
        with pytest.raises(ContractError, match=message):
            shop.decide(item, choice, **scope)
    assert shop.load_review().decisions.entries == ()


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_decisions_gives_one_result_and_undo_restores_the_last(home, seed):
    generator = random.Random(seed)
    action = ["quarantine", "warn"][seed % 2]
    # Each is far from the others, so that every item exists whatever has been decided before.
    prices = [0.3, 4.0, 9.5]
    shop = make_shop(home, action)
    save_prices(shop, 14, ["1.20", *map(str, prices)])
    for day in (15, 16):
        save_prices(shop, day, ["1.20", "1.70", *map(str, generator.sample(prices, 2))])
    item_ids = [find_price_item(shop, price).id for price in prices]
    requests = [
        ("new", {"since": make_day(generator.choice([15, 16]))}),
        ("wrong", {}),
        ("normal", generator.choice([{}, {"until": make_day(15)}, {"since": make_day(15)}])),
    ]
    decisions = list(zip(item_ids, generator.sample(requests, 3), strict=True))
    other_home = shutil.copytree(home, home.with_name("other"))
    other_shop = make_shop(other_home, action)

    states = [get_state(shop)]
    for item_id, (choice, scope) in decisions:
        shop.decide(item_id, choice, **scope)
        states.append(get_state(shop))
        if choice == "normal":
            assert set(states[-1][0]) >= set(states[-2][0])
    for item_id, (choice, scope) in reversed(decisions):
        other_shop.decide(item_id, choice, **scope)
    assert get_state(other_shop) == states[-1] != states[0]

    # The other shop undoes its decisions oldest first, which no stack of saved results could do.
    for undone_count, (item_id, _) in enumerate(reversed(decisions), start=1):
        other_shop.decide(item_id, "reopen")
        assert get_state(other_shop) == states[-1 - undone_count]
