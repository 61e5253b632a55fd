"""A decision takes effect on the saved days, counts every sale once, and can be undone."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from unittest.mock import Mock

import pytest

from kiosko_dq.errors import ContractError, ReadError, StorageError
from kiosko_dq.review import cause_table
from kiosko_dq.review.review_items import build_items
from kiosko_dq.ruleset.decisions import DecisionLog
from kiosko_dq.services.apply_decisions import (
    DecisionRequest,
    apply_decisions,
    apply_decisions_to_draft,
)
from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.storage.run_store import RunStore
from kiosko_dq.storage.transaction import Transaction
from tests.sales import make_kiosko_contract
from tests.services.review_shop import HIGH_PRICE, ReviewShop, make_timed_sale


@pytest.fixture
def shop(home):
    return ReviewShop(home)


def test_approval_releases_rows_once_and_undo_also_quarantines_later_rows(shop):
    flagged_sale = make_timed_sale("B", quantity="2", **HIGH_PRICE)
    shop.save("a.csv", [make_timed_sale("A"), flagged_sale, flagged_sale])
    shop.save(
        "b.csv", [flagged_sale, make_timed_sale("C", 15), make_timed_sale("D", 15, **HIGH_PRICE)]
    )
    item = shop.get_item("price")

    preview = shop.decide(item, "normal", dry_run=True)
    assert (preview.accepted_change, preview.revenue_change) == (2, 9)
    assert (shop.list_accepted(), shop.load_review().decisions.entries) == (["A", "C"], ())

    outcome = shop.decide(item, "normal", user="Ana", comment="Airport price")
    assert (outcome.accepted_change, outcome.revenue_change, shop.list_accepted()) == (
        2,
        9,
        list("ABCD"),
    )
    assert (shop.get_revenue(14), shop.get_revenue(15), shop.list_items()) == (7.2, 4.2, [])
    assert shop.decide(item, "normal").decisions == []

    shop.save("c.csv", [make_timed_sale("E", 16), make_timed_sale("F", 16, **HIGH_PRICE)])
    assert "F" in shop.list_accepted()
    undo_outcome = shop.decide(item, "reopen", user="Bo")
    assert (undo_outcome.accepted_change, undo_outcome.revenue_change, shop.list_accepted()) == (
        -3,
        -12,
        list("ACE"),
    )
    assert (shop.get_item("price").id, shop.decide(item, "reopen").decisions) == (item.id, [])
    log = [
        (entry.by, entry.choice, entry.comment) for entry in shop.load_review().decisions.entries
    ]
    assert log == [("Ana", "normal", "Airport price"), ("Bo", "reopen", None)]


def test_an_approval_releases_a_price_close_to_it_in_another_file(shop):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)])
    shop.save(
        "b.csv",
        [
            make_timed_sale("C"),
            make_timed_sale("D", unit_price="2.90"),
            make_timed_sale("E", unit_price="2.00"),
        ],
    )
    shop.decide([item for item in shop.list_items() if item.price == 3], "normal")
    assert shop.list_accepted() == list("ABCD")


def test_approval_does_not_flag_the_first_sale_of_its_product(home):
    shop = ReviewShop(home, make_kiosko_contract(references={}))
    new_product = {"product_id": "P005"}
    shop.save("14.csv", [make_timed_sale("A", **new_product), make_timed_sale("B", **HIGH_PRICE)])
    shop.save(
        "15.csv", [make_timed_sale("C", 15, **new_product, **HIGH_PRICE), make_timed_sale("D", 15)]
    )
    shop.decide(shop.list_items(), "normal")
    assert (shop.list_accepted(), shop.list_items()) == (list("ABCD"), [])


def test_new_price_applies_from_its_day_in_every_saved_file(shop):
    other_product = {"product_id": "P003", "unit_price": "0.75"}
    shop.save("14.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)])
    shop.save(
        "15.csv",
        [make_timed_sale("C", 15, **HIGH_PRICE), make_timed_sale("D", 15, **other_product)],
    )
    shop.save("16.csv", [make_timed_sale("E", 16), make_timed_sale("F", 16, **other_product)])
    first = shop.get_item("price")
    assert shop.decide(first, "new", since=date(2026, 8, 15)).new_item_count == 1
    assert shop.list_accepted() == list("ACDF")
    early_item, old_price_item = sorted(shop.list_items("price"), key=lambda item: item.first_day)
    assert (early_item.price, early_item.lines, old_price_item.price, old_price_item.reference) == (
        3,
        1,
        1.2,
        3,
    )

    # Neither answer may disturb the days on which these prices were right.
    shop.decide([early_item, old_price_item], "dismiss")
    shop.decide([early_item, old_price_item], "reopen")
    shop.decide(old_price_item, "wrong")
    shop.decide(early_item, "normal")
    assert shop.list_accepted() == list("ABCDF")
    assert shop.load_review().decisions.active[first.id].choice == "new"


def test_misdated_sale_does_not_set_the_first_day_of_a_new_price(shop):
    misdated_sale = make_timed_sale("A", order_ts="1970-01-01 00:00:00", **HIGH_PRICE)
    shop.save(
        "a.csv",
        [
            misdated_sale,
            make_timed_sale("B", **HIGH_PRICE),
            *(make_timed_sale(f"C{n}") for n in range(12)),
        ],
    )
    (decision,) = shop.decide(shop.get_item("price"), "new", dry_run=True).decisions
    assert decision.since == date(2026, 8, 14)


def test_an_unknown_product_is_added_or_respelled_and_that_is_undone(shop):
    shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            make_timed_sale("B", product_id="P005"),
            make_timed_sale("C", product_id="PO02"),
        ],
    )
    new_product, misspelled_item = sorted(shop.list_items(), key=lambda item: item.value)
    with pytest.raises(ContractError, match="Say which known product_id PO02"):
        shop.decide(misspelled_item, "misspelling", means="P777")
    shop.decide(new_product, "add")
    shop.decide(misspelled_item, "misspelling", means="P002")
    shop.save("b.csv", [make_timed_sale("D", 15), make_timed_sale("E", 15, product_id="PO02")])
    shop.save("c.csv", [make_timed_sale("F", 15), make_timed_sale("G", 15, product_id="P005")])
    products = dict(shop.list_accepted("order_id", "product_id"))
    assert [products[order] for order in "BCEG"] == ["P005", "P002", "P002", "P005"]
    shop.decide([new_product, misspelled_item], "reopen")
    assert shop.list_accepted() == list("ADF")
    assert {item.id: item.lines for item in shop.list_items()} == {
        new_product.id: 2,
        misspelled_item.id: 2,
    }


def test_one_copy_of_a_key_conflict_within_a_file_is_kept(shop):
    shop.save(
        "a.csv", [make_timed_sale("A"), *(make_timed_sale("B", quantity=count) for count in "234")]
    )
    item = shop.get_item("collision")
    assert (item.choices, item.money) == (["keep-1", "keep-2", "keep-3", "dismiss"], 4.8)
    assert item.text.endswith("in a.csv: (1) line 3, (2) line 4, (3) line 5")
    shop.decide(item, "keep-2")
    assert (shop.list_accepted("order_id", "quantity"), shop.list_items()) == (
        [("A", 1), ("B", 3)],
        [],
    )
    shop.decide(item, "reopen")
    assert (shop.list_accepted(), shop.get_item("collision").id) == (["A"], item.id)


@pytest.mark.parametrize(
    ("choice", "quantity", "revenue_change"), [("keep-1", 2, 0), ("keep-2", 5, 3.6)]
)
def test_one_copy_of_a_key_conflict_across_files_is_kept(shop, choice, quantity, revenue_change):
    first = make_timed_sale("B", quantity="2")
    shop.save("a.csv", [make_timed_sale("A"), first, first, make_timed_sale("C")])
    shop.save("resent.csv", [first, make_timed_sale("F"), make_timed_sale("G")])
    shop.save(
        "b.csv",
        [
            make_timed_sale("B", 15, quantity="5"),
            make_timed_sale("D", 15),
            make_timed_sale("E", 15),
        ],
    )
    item = shop.get_item("collision")
    before = shop.list_accepted("order_id", "quantity")
    outcome = shop.decide(item, choice)
    assert (outcome.accepted_change, outcome.revenue_change, shop.list_items()) == (
        0,
        revenue_change,
        [],
    )
    assert shop.list_accepted("order_id", "quantity") == [before[0], ("B", quantity), *before[2:]]
    shop.decide(item, "reopen")
    assert (shop.list_accepted("order_id", "quantity"), shop.get_item("collision").id) == (
        before,
        item.id,
    )


def test_without_a_key_one_version_of_an_order_is_kept_whole(home):
    shop = ReviewShop(home, "qsr_pos")
    prices = {"M01": "5.49", "M04": "2.49", "M07": "1.89"}

    def make_order(number, *products):
        cells = {"restaurant_id": "Q001", "order_id": f"O{number}", "channel": "app", "qty": "1"}
        cells["order_ts"] = f"2026-08-14 1{number}:00:00"
        return [cells | {"menu_item_id": entry, "price": prices[entry]} for entry in products]

    def list_disputed_products():
        return [
            entry for name, entry in shop.list_accepted("order_id", "menu_item_id") if name == "O2"
        ]

    shop.save("a.csv", [*make_order(1, "M01", "M04", "M07"), *make_order(2, "M01", "M04")])
    shop.save("b.csv", [*make_order(3, "M01", "M04", "M07"), *make_order(2, "M01", "M07")])
    item = shop.get_item("collision")
    assert (item.choices, item.lines) == (["keep-1", "keep-2", "dismiss"], 2)
    shop.decide(item, "keep-2")
    assert (list_disputed_products(), shop.list_items("collision")) == (["M01", "M07"], [])
    shop.decide(item, "reopen")
    assert (list_disputed_products(), shop.get_item("collision").id) == (["M01", "M04"], item.id)


@pytest.mark.parametrize(
    ("choice", "expected_files"), [("replace", "BBBB"), ("more_sales", "AAAAABBBB")]
)
def test_suspected_correction_waits_for_a_decision(shop, choice, expected_files):
    original = [make_timed_sale(f"A{number}", quantity=str(number + 1)) for number in range(5)]
    shop.save("first.csv", original)
    shop.save("again.csv", [row | {"order_id": "B" + row["order_id"]} for row in original[:4]])

    def list_accepted_files():
        return "".join(order[0] for order in shop.list_accepted())

    item = shop.get_item("correction")
    assert (item.lines, item.money, list_accepted_files()) == (4, 12, "AAAAA")
    preview = shop.decide(item, choice, dry_run=True)
    outcome = shop.decide(item, choice)
    assert (list_accepted_files(), shop.list_items()) == (expected_files, [])
    assert preview.accepted_change == outcome.accepted_change == len(expected_files) - 5
    assert outcome.revenue_change == shop.get_revenue() - 18
    assert [row["order_id"] for row in preview.removed_rows.to_dicts()] == ["A4"] * (
        len(expected_files) < 5
    )
    assert shop.decide(item, "reopen").accepted_change == -outcome.accepted_change
    assert (list_accepted_files(), shop.get_revenue(), shop.get_item("correction").id) == (
        "AAAAA",
        18,
        item.id,
    )
    shop.decide(item, choice)
    assert list_accepted_files() == expected_files


def test_a_correction_that_keeps_its_ids_can_replace_its_original(shop):
    shop.save("first.csv", [make_timed_sale("A"), make_timed_sale("B"), make_timed_sale("C")])
    shop.save(
        "again.csv",
        [make_timed_sale("A"), make_timed_sale("B"), make_timed_sale("C", quantity="2")],
    )
    shop.decide(shop.get_item("correction"), "replace")
    assert shop.list_accepted("order_id", "quantity") == [("A", 1), ("B", 1), ("C", 2)]
    assert shop.list_items() == []


def test_dismissed_item_stays_closed_and_changes_no_row(shop):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", quantity="0")])
    item = shop.get_item("range")
    assert shop.decide(item, "dismiss", comment="Till tests").changes == []
    shop.save("b.csv", [make_timed_sale("C", 15), make_timed_sale("D", 15, quantity="-1")])
    assert (shop.list_items(), shop.list_accepted()) == ([], ["A", "C"])
    shop.decide(item, "reopen")
    assert shop.get_item("range").lines == 2


def test_a_refused_decision_decides_nothing(shop):
    shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            make_timed_sale("B", **HIGH_PRICE),
            make_timed_sale("C", quantity="0"),
        ],
    )
    price, range_item = shop.list_items()
    for items, choice, message in [
        ([price, range_item], "normal", "normal is not among its choices"),
        ([price, "price-0"], "normal", "no open item price-0"),
        ([price], "reopen", "Nothing has been decided"),
    ]:
        with pytest.raises(ContractError, match=message):
            shop.decide(items, choice)
    assert (shop.load_review().decisions.entries, shop.list_accepted()) == ((), ["A"])
    shop.decide(price, "wrong", user="Ana")
    with pytest.raises(ContractError, match="decided as wrong by Ana"):
        shop.decide(price, "normal", user="Bo")


def test_cell_patches_are_undone_one_by_one(shop):
    invalid_rows = [
        make_timed_sale("B", unit_price="", quantity="0"),
        make_timed_sale("C", unit_price="12.00"),
    ]
    check_result = shop.save("a.csv", [make_timed_sale("A"), *invalid_rows])
    (first,) = shop.patch(check_result, {3: {"unit_price": "1.20"}}).decisions
    (other,) = shop.patch(check_result, {4: {"unit_price": "1.2"}}).decisions
    last = shop.patch(check_result, {3: {"quantity": "3"}}, user="Ana")
    assert (last.accepted_change, last.revenue_change, shop.get_revenue(), shop.list_items()) == (
        1,
        3.6,
        6,
        [],
    )
    with pytest.raises(StorageError, match=r"Line 3 of a\.csv was fixed meanwhile"):
        shop.patch(check_result, {3: {"quantity": "9"}})
    with pytest.raises(ContractError, match="undo the later fix"):
        shop.decide(first.item, "reopen")
    shop.decide(other.item, "reopen")
    assert shop.list_accepted() == ["A", "B"]
    shop.decide([first.item, last.decisions[0].item], "reopen")
    assert shop.list_accepted() == ["A"]
    assert sorted(item.kind for item in shop.list_items()) == ["missing", "price", "range"]


def test_invalid_cell_is_not_saved_and_a_valid_one_is_logged_with_both_values(shop):
    check_result = shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", unit_price="12")])
    for cells, message in [
        ({"unit_price": "0.8.5"}, r"line 3, unit_price “0\.8\.5” \(unreadable value\)"),
        ({"unit_price": "1.20", "quantity": "0"}, r"line 3, quantity “0” \(out of range\)"),
    ]:
        with pytest.raises(ReadError, match=message):
            shop.patch(check_result, {3: cells})
    assert shop.load_review().decisions.entries == ()
    (decision,) = shop.patch(check_result, {3: {"unit_price": "1.20"}}).decisions
    assert decision.text == "1 row of a.csv fixed: line 3, unit_price: “12” → “1.20”"


def test_patch_and_decision_are_undone_independently(shop):
    check_result = shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            make_timed_sale("B", **HIGH_PRICE),
            make_timed_sale("C", unit_price=""),
        ],
    )
    item = shop.get_item("price")
    (fix,) = shop.patch(check_result, {4: {"unit_price": "1.20"}}).decisions
    shop.decide(item, "normal")
    shop.decide(item, "reopen")
    assert shop.list_accepted() == ["A", "C"]
    shop.decide(item, "normal")
    shop.decide(fix.item, "reopen")
    assert shop.list_accepted() == ["A", "B"]


def test_concurrent_decisions_are_all_applied(shop):
    invalid_rows = [
        make_timed_sale("B", **HIGH_PRICE),
        make_timed_sale("C", product_id="P005"),
        make_timed_sale("D", unit_price=""),
    ]
    check_result = shop.save("a.csv", [make_timed_sale("A"), *invalid_rows])
    price = shop.get_item("price")
    unknown = shop.get_item("orphan")
    actions = [
        lambda: shop.decide(price, "normal"),
        lambda: shop.decide(price, "normal"),
        lambda: shop.decide(unknown, "add"),
        lambda: shop.patch(check_result, {5: {"unit_price": "1.20"}}),
    ]
    with ThreadPoolExecutor(len(actions)) as pool:
        assert (
            sum(outcome.accepted_change for outcome in pool.map(lambda entry: entry(), actions))
            == 3
        )
    assert shop.list_accepted() == list("ABCD")
    assert sorted(entry.choice for entry in shop.load_review().decisions.entries) == [
        "add",
        "fix",
        "normal",
    ]


def test_a_price_is_approved_before_its_file_is_saved(shop, home):
    rows = [make_timed_sale("A"), make_timed_sale("B", 15, **HIGH_PRICE)]
    flagged = shop.check("a.csv", rows).result.get_price_counts().filter("flagged")
    (item,) = build_items(
        cause_table.from_price_counts(flagged), make_kiosko_contract(), DecisionLog()
    )

    draft = apply_decisions_to_draft(
        make_kiosko_contract(), [item, item], DecisionRequest("new", "Ana")
    )
    (approval,) = draft.prices.approvals
    assert (approval.price, approval.since, approval.by) == (3, date(2026, 8, 15), "Ana")
    with pytest.raises(ContractError, match="wrong is not among"):
        apply_decisions_to_draft(make_kiosko_contract(), [item], DecisionRequest("wrong"))

    apply_decisions(
        RunStore(home), "kiosko", [item.id], DecisionRequest("new"), unsaved_items=[item]
    )
    shop.save("a.csv", rows)
    assert shop.list_accepted() == ["A", "B"]
    shop.decide(item, "reopen")
    assert (shop.list_accepted(), shop.get_item("price").id) == (["A"], item.id)


@pytest.mark.parametrize("withdrawal", ["deleted", "replaced"])
def test_the_other_copy_counts_again_when_the_kept_one_is_withdrawn(shop, withdrawal):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B"), make_timed_sale("C")])
    shop.save(
        "b.csv",
        [make_timed_sale("C", quantity="2"), make_timed_sale("D", 15), make_timed_sale("E", 15)],
    )
    shop.decide(shop.get_item("collision"), "keep-2")
    run = shop.saved_source.counts.filter(file="b.csv")["id"][0]
    if withdrawal == "deleted":
        shop.delete(run)
    else:
        shop.save("c.csv", [make_timed_sale("D", 15), make_timed_sale("E", 15)], replace_run_id=run)
    assert shop.list_accepted("order_id", "quantity")[:3] == [("A", 1), ("B", 1), ("C", 1)]
    assert shop.load_review().decisions.entries[-1].comment == "The kept copy was withdrawn."


def test_decision_interrupted_by_a_full_disk_succeeds_when_repeated(shop, monkeypatch):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", **HIGH_PRICE)])
    item = shop.get_item("price")
    with monkeypatch.context() as patcher:
        patcher.setattr(Transaction, "commit", Mock(side_effect=StorageError("No space left")))
        with pytest.raises(StorageError):
            shop.decide(item, "normal")
    assert (shop.decide(item, "normal").accepted_change, shop.list_accepted()) == (1, ["A", "B"])


def test_a_kept_copy_stays_decided_where_neither_copy_is_saved(shop):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B"), make_timed_sale("C")])
    shop.save(
        "b.csv",
        [make_timed_sale("C", quantity="2"), make_timed_sale("D", 15), make_timed_sale("E", 15)],
    )
    shop.decide(shop.get_item("collision"), "keep-2")
    other_store = RunStore(shop.home.with_name("colleague"))
    with other_store.begin_transaction() as transaction:
        transaction.add_decisions("kiosko", shop.load_review().decisions.entries)
        complete_transaction(transaction, "kiosko", action="decide", text="Copied a decision")
    other_shop = ReviewShop(other_store.home)
    other_shop.delete(other_shop.save("c.csv", [make_timed_sale("F")]).run_ids[0])
    assert [entry.choice for entry in other_shop.load_review().decisions.entries] == ["keep-2"]
