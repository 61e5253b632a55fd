"""The open items: one for each cause, with exactly the lines that it counts."""

import shutil
from datetime import date

import pytest

from kiosko_dq.contract.model import Contract
from kiosko_dq.reports import messages
from kiosko_dq.review import conflict_groups
from kiosko_dq.services.item_rows import load_suggestions
from kiosko_dq.services.price_queries import load_product_prices
from kiosko_dq.services.store_files import build_store_files, write_store_files
from tests.sales import ROOT, S04, make_kiosko_contract, read_csv, write_csv
from tests.services.review_shop import ReviewShop, make_timed_sale, parse_csv_rows
from tests.services.shop import get_run_directory


@pytest.fixture
def shop(home):
    return ReviewShop(home)


def test_s04_has_four_causes_the_costliest_first(shop):
    shop.save("s04.csv", read_csv(S04))
    actual = [
        (item.kind, item.money, list(shop.read_item_rows(item)["order_id"]))
        for item in shop.list_items()
    ]
    assert actual == [
        ("price", 58.8, ["ORD-9509"]),
        ("orphan", 2.1, ["ORD-9507"]),
        ("range", 0.55, ["ORD-9505"]),
        ("missing", 0, ["ORD-9503"]),
    ]
    assert shop.get_item("price").reason == "+4,900%, 50× the price"


def test_a_cause_is_one_item_across_days_and_stores(shop):
    high_price = {"unit_price": "2.00"}
    duplicate_sale = make_timed_sale("B", quantity="3", **high_price)
    shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            duplicate_sale,
            duplicate_sale,
            make_timed_sale("C", unit_price="3.00"),
        ],
    )
    shop.save(
        "b.csv", [make_timed_sale("D", 15), make_timed_sale("E", 15, store_id="S02", **high_price)]
    )
    recurring_item, single_item = shop.list_items("price")
    assert (
        recurring_item.price,
        recurring_item.lines,
        recurring_item.money,
        recurring_item.stores,
    ) == (2, 2, 3.2, ["S01", "S02"])
    assert (recurring_item.first_day.day, recurring_item.last_day.day, single_item.price) == (
        14,
        15,
        3,
    )
    assert shop.read_item_rows(recurring_item)["dq_file", "dq_line"].rows() == [
        ("b.csv", 3),
        ("a.csv", 3),
    ]


def test_each_unknown_value_has_only_its_own_rows(shop):
    unknown = [
        make_timed_sale("B", product_id="X1"),
        make_timed_sale("C", product_id=" X1 "),
        make_timed_sale("D", product_id="X2"),
    ]
    shop.save("a.csv", [make_timed_sale("A"), *unknown])
    actual = {item.value: list(shop.read_item_rows(item)["order_id"]) for item in shop.list_items()}
    assert actual == {"X1": ["B", "C"], "X2": ["D"]}


def test_item_of_a_warned_price_counts_its_later_sales(home):
    shop = ReviewShop(home, make_kiosko_contract(actions={"price": "warn"}))
    high_price = {"unit_price": "2.00"}
    shop.save("14.csv", [make_timed_sale("A"), make_timed_sale("B", **high_price)])
    later_result = shop.save(
        "15.csv", [make_timed_sale("C", 15, quantity="2", **high_price), make_timed_sale("D", 15)]
    )
    shop.save("16.csv", [make_timed_sale("E", 16, store_id="S02", quantity="4", **high_price)])
    assert later_result.summary["dimensions"]["accuracy"]["flagged"] == 0
    item = shop.get_item("price")
    assert (item.lines, item.held, item.money, item.last_day.day) == (3, 0, 5.6, 16)
    assert (sorted(shop.read_item_rows(item)["order_id"]), item.stores) == (
        ["B", "C", "E"],
        ["S01", "S02"],
    )

    prices = (
        load_product_prices(shop.saved_source.rule_set, shop.load_review(), "P002")
        .filter(price=2)
        .sort("day")
    )
    assert prices["flagged"].to_list() == [True, False, False]

    shop.decide(item, "wrong")
    last_result = shop.save(
        "17.csv", [make_timed_sale("F", 17, **high_price), make_timed_sale("G", 17)]
    )
    assert last_result.summary["money"]["overcharged"] == 0.8
    assert shop.list_items("price") == []


def test_sales_from_before_a_price_was_flagged_are_not_counted(home):
    price_change = {"product": "P002", "price": 3.6, "since": "2026-08-15"}
    prices = dict(make_kiosko_contract().prices) | {"approvals": [price_change]}
    shop = ReviewShop(home, make_kiosko_contract(actions={"price": "warn"}, prices=prices))
    for order, day in zip("ABC", (14, 15, 16), strict=True):
        shop.save(f"{day}.csv", [make_timed_sale(order, day)])
    item = shop.get_item("price")
    assert (item.lines, item.money, sorted(shop.read_item_rows(item)["order_id"])) == (
        2,
        4.8,
        ["B", "C"],
    )


def test_a_price_item_has_its_products_name_and_its_reason(home):
    columns = make_kiosko_contract().columns | {"title": {}}
    roles = dict(make_kiosko_contract().roles) | {"name": "title"}
    shop = ReviewShop(home, make_kiosko_contract(columns=columns, roles=roles))
    shop.save(
        "a.csv",
        [
            make_timed_sale("A", title="Oat bar"),
            make_timed_sale("B", unit_price="12.00", title="Oat bar"),
        ],
    )
    item = shop.get_item("price")
    assert item.text == "P002 Oat bar at 12.00, against 1.20"
    assert item.reason == "+900%, 10× the price: the decimal point seems to have slipped"


def test_a_name_comes_from_the_reference_table_also_once_that_is_saved(shop):
    shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            make_timed_sale("B", unit_price="3"),
            make_timed_sale("C", product_id="P005"),
        ],
    )
    shop.decide(shop.get_item("orphan"), "add")
    assert shop.get_item("price").name == "Energy Bar"


def test_very_many_key_conflicts_in_a_file_are_one_item(shop, monkeypatch):
    monkeypatch.setattr(conflict_groups, "MAX_CONFLICT_ITEMS", 2)
    rows = [make_timed_sale(order, quantity=count) for order in "ABC" for count in "12"]
    shop.save("a.csv", [*rows, make_timed_sale("D")])
    item = shop.get_item("collision")
    assert (item.lines, item.money, item.choices) == (6, 7.2, ["dismiss"])
    assert list(shop.read_item_rows(item)["order_id"]) == list("AABBCC")


def test_rows_with_no_day_are_items_too(home):
    shop = ReviewShop(home, Contract(name="plain", columns={"id": {}, "size": {"required": True}}))
    shop.save("plain.csv", [{"id": "A", "size": "1"}, {"id": "B", "size": ""}])
    item = shop.get_item("missing")
    assert (item.first_day, list(shop.read_item_rows(item)["id"])) == (None, ["B"])


@pytest.mark.parametrize("name", ["^a.*$", "row", "a:b|c"])
def test_a_column_may_have_any_name(home, tmp_path, name):
    reference_path = write_csv(tmp_path / "known.csv", [{name: "K100", "size": "1", "shelf": "2"}])
    columns = {"id": {"required": True}, name: {"required": True}, "other": {}}
    references = {name: {"file": str(reference_path)}}
    key = {"columns": ["id"]}
    shop = ReviewShop(home, Contract(name="odd", columns=columns, references=references, key=key))
    cells = [("A", "K100", ""), ("B", "K10O", ""), ("C", "", ""), *(("D", "K100", n) for n in "12")]
    check_result = shop.save(
        "2026-08-14.csv", [dict(zip(columns, row, strict=True)) for row in cells]
    )
    unknown = shop.get_item("orphan")
    assert (unknown.column, unknown.value, shop.get_item("missing").column) == (name, "K10O", name)
    (actual,) = load_suggestions(shop.load_review(), shop.read_item_rows(unknown))
    assert (actual.column, actual.text) == (name, "K100")
    (content,) = build_store_files(shop.load_review()).values()
    assert [row[name] for row in parse_csv_rows(content)] == ["K10O", "", "K100", "K100"]
    shop.decide(unknown, "misspelling", means="K100")
    shop.decide(shop.get_item("collision"), "keep-2")
    shop.patch(check_result, {4: {name: "K100"}})
    assert shop.list_items() == []
    assert shop.saved_source.counts["accepted"].sum() == 4


def test_format_1_run_is_reviewed_and_decided(home):
    shutil.copytree(ROOT / "tests" / "stored" / "format_1", home)
    shop = ReviewShop(home)
    before = shop.get_revenue()
    item = shop.get_item("price")
    assert [entry.kind for entry in shop.list_items()] == ["price", "orphan", "range", "missing"]
    assert list(shop.read_item_rows(item)["order_id"]) == ["ORD-9509"]
    outcome = shop.decide(item, "normal")
    assert (outcome.accepted_change, outcome.revenue_change, len(shop.list_accepted())) == (
        1,
        60,
        8,
    )
    assert shop.get_revenue() == pytest.approx(before + 60)
    shop.decide(item, "reopen")
    assert (len(shop.list_accepted()), shop.get_item("price").id) == (7, item.id)


def test_a_damaged_run_hides_no_other(shop, home):
    damaged_result = shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", quantity="0")])
    shop.save("b.csv", [make_timed_sale("C"), make_timed_sale("D", unit_price="")])
    (get_run_directory(home, damaged_result.run_ids[0]) / "flagged.parquet").write_bytes(b"cut")
    assert [item.kind for item in shop.list_items()] == ["missing"]


def test_anomalous_day_can_be_marked_expected(home):
    shop = ReviewShop(home, make_kiosko_contract(stores=["S01", "S02"]))
    shop.save("14.csv", [make_timed_sale("A"), make_timed_sale("B", store_id="S02")])
    shop.save("16.csv", [make_timed_sale("C", 16)])
    days = {item.first_day.day: item for item in shop.list_items()}
    assert {day: item.stores for day, item in days.items()} == {15: ["S01", "S02"], 16: ["S02"]}

    def list_statuses():
        return [shop.saved_source.get_daily_status(date(2026, 8, day)).status for day in (15, 16)]

    shop.decide(list(days.values()), "expected", comment="A holiday")
    assert (list_statuses(), shop.list_items()) == (["trust", "trust"], [])
    shop.decide(list(days.values()), "reopen")
    assert list_statuses() == ["stop", "look"]
    shop.save("late.csv", [make_timed_sale("D", 16, store_id="S02")])
    assert [item.id for item in shop.list_items()] == [days[15].id]


def test_low_volume_day_is_an_item_that_states_its_amount(shop):
    for day, count in ((14, 20), (15, 20), (16, 20), (17, 2)):
        rows = [make_timed_sale(f"{day}-{n}", day, store_id="S09") for n in range(count)]
        write_csv(shop.inbox / f"{day}.csv", rows)
    shop.check_all(".", save=True)
    assert shop.get_item("volume").first_day.day == 17
    assert messages.format_reason(shop.saved_source.get_daily_status().anomalies[0], None).endswith(
        "At stake: 21.60."
    )


def test_returned_store_file_is_applied_as_a_patch(shop):
    shop.save(
        "a.csv",
        [
            make_timed_sale("A"),
            make_timed_sale("B", unit_price=""),
            make_timed_sale("C", quantity="0"),
        ],
    )
    other_rows = [
        make_timed_sale("E", 15, store_id="../S02", unit_price="9"),
        make_timed_sale("F", 15, unit_price=""),
    ]
    shop.save("b.csv", [make_timed_sale("D", 15), *other_rows])
    shop.decide(shop.get_item("range"), "dismiss")
    shop.decide(shop.get_item("price"), "wrong")
    files = {
        name: parse_csv_rows(content)
        for name, content in build_store_files(shop.load_review()).items()
    }
    orders = {name: [row["order_id"] for row in rows] for name, rows in files.items()}
    assert orders == {"open_rows_S01.csv": ["B", "F"], "open_rows__S02.csv": ["E"]}
    for name, rows in files.items():
        shop.save(name, [row | {"unit_price": "1.20"} for row in rows])
    assert (shop.list_accepted(), build_store_files(shop.load_review())) == (list("ABDEF"), {})


def test_outdated_store_file_is_reported(shop, tmp_path, caplog):
    shop.save("a.csv", [make_timed_sale("A"), make_timed_sale("B", quantity="0")])
    assert write_store_files(shop.load_review(), tmp_path) == ["open_rows_S01.csv"]
    shop.decide(shop.get_item("range"), "dismiss")
    assert write_store_files(shop.load_review(), tmp_path) == []
    assert "open_rows_S01.csv is outdated" in caplog.text


def test_key_conflict_is_exported_and_resolved_in_one_store_file(shop):
    shop.save(
        "a.csv", [make_timed_sale("A"), make_timed_sale("B"), make_timed_sale("B", store_id="S02")]
    )
    (content,) = build_store_files(shop.load_review()).values()
    copies = parse_csv_rows(content)
    shop.save("untouched.csv", copies)
    assert (shop.list_accepted(), shop.get_item("collision").lines) == (["A"], 2)
    shop.save("chosen.csv", copies[1:])
    assert shop.list_accepted("order_id", "store_id") == [("A", "S01"), ("B", "S02")]
    assert shop.list_items() == []
