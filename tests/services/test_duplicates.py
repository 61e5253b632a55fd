"""Sales that come again in another file: resends, corrections, and what undoing brings back."""

import random
from datetime import date

import openpyxl
import pytest

from kiosko_dq.errors import StorageError
from kiosko_dq.services import withdraw_runs
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.services.row_export import PartitionFilter, export_accepted_rows
from tests.sales import make_sale, make_sales, run_cli, write_csv
from tests.services.shop import (
    BY_ORDER,
    NO_KEY,
    PRICES_WARN,
    get_run_directory,
    load_snapshot,
    make_contract_file,
)

PRICES = {"P001": "0.55", "P002": "1.20", "P003": "0.75", "P004": "4.50"}
FRIDAY = date(2026, 8, 14)
SATURDAY = date(2026, 8, 15)


def generate_sales(count, prefix="A", day=FRIDAY, seed=0, minutes=600, seconds=True):
    """Return `count` random sales in time order, within `minutes` from 08:00."""
    generator = random.Random(seed)
    rows = []
    for number, minute in enumerate(sorted(generator.randrange(minutes) for _ in range(count))):
        product = generator.choice(list(PRICES))
        second = generator.randrange(60)
        time = f"{day} {8 + minute // 60:02}:{minute % 60:02}:{second if seconds else 0:02}"
        cells = {"product_id": product, "unit_price": PRICES[product], "order_ts": time}
        rows.append(make_sale(f"{prefix}{number}", quantity=str(generator.randint(1, 2)), **cells))
    return rows


def renumber_orders(rows):
    return [row | {"order_id": f"N{row['order_id']}"} for row in rows]


parametrize_contracts = pytest.mark.parametrize(
    "changes",
    [{}, PRICES_WARN, BY_ORDER, BY_ORDER | PRICES_WARN, NO_KEY],
    ids=["key", "key-warns", "order", "order-warns", "neither"],
)


@parametrize_contracts
def test_an_export_that_repeats_the_end_of_the_day_before_leaves_that_day_as_it_was(shop, changes):
    shop.contract_file = make_contract_file(changes)
    friday = generate_sales(40)
    shop.save("friday.csv", friday)
    before = shop.saved_source.get_daily_status(FRIDAY).to_json()
    result = shop.save("saturday.csv", [*friday[-9:], *generate_sales(30, "B", SATURDAY)])
    assert (result.summary["accepted"], result.summary["quarantined"]) == (30, 9)
    assert not result.replacement_candidates
    assert shop.saved_source.get_daily_status(FRIDAY).to_json() == before
    assert shop.export_rows(SATURDAY, SATURDAY, quarantined=True).height == 9


def test_a_file_of_only_resends_belongs_to_no_day(shop):
    shop.save("friday.csv", generate_sales(20))
    assert shop.save("again.csv", generate_sales(20)[5:]).summary["verdict"] == "fail"
    day = shop.saved_source.get_daily_status()
    assert (day.day, day.status, day.scorecard.rows) == (FRIDAY, "trust", 20)


def test_without_a_key_an_order_that_differs_in_its_lines_is_a_collision(shop):
    shop.contract_file = make_contract_file(BY_ORDER)
    bar = make_sale("1")
    tea = make_sale("1", product_id="P001", unit_price="0.55")
    others = generate_sales(9, "B")
    shop.save("a.csv", [*others, bar, bar, tea])
    result = shop.save(
        "b.csv", [*generate_sales(9, "C", seed=1), bar, bar, tea | {"quantity": "2"}]
    ).summary
    assert (result["accepted"], result["repeated_keys"]["collisions"]) == (9, 1)


def test_without_ids_a_lone_identical_line_is_a_second_item(shop):
    shop.contract_file = make_contract_file(NO_KEY)
    first = generate_sales(9)
    shop.save("a.csv", first)
    summary = shop.save("b.csv", [*generate_sales(9, "B", seed=1), first[4]]).summary
    assert summary["quarantined"] == 0
    assert summary["notes"][0].startswith("1 row is also in a.csv. Chance explains that")


@pytest.mark.parametrize("is_one_command", [False, True])
def test_without_ids_exports_that_share_their_boundary_sale_count_it_once(shop, is_one_command):
    shop.contract_file = make_contract_file(NO_KEY)
    day = generate_sales(10)
    write_csv(shop.inbox / "am.csv", day[:5])
    write_csv(shop.inbox / "pm.csv", day[4:])
    if not is_one_command:
        shop.save("am.csv")
    afternoon = shop.check_all("am.csv", "pm.csv", save=True)[1]
    assert [row["order_id"] for row in shop.read_quarantine(afternoon)] == [day[4]["order_id"]]
    assert shop.export_rows().height == 10


@parametrize_contracts
@pytest.mark.parametrize("part", [slice(None), slice(12)], ids=["whole", "morning"])
def test_a_renumbered_correction_waits_until_it_is_said_to_replace(shop, changes, part):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(30)
    (old,) = shop.save("day.csv", day).run_ids
    corrected = [*renumber_orders(day[part]), make_sale("new", order_ts="2026-08-14 23:00")]
    waiting = shop.save("again.csv", corrected)
    assert (waiting.summary["accepted"], waiting.summary["corrects"]) == (1, [old])
    assert shop.saved_source.get_daily_status().status == "look"
    shown = []
    shop.save("again.csv", replace_run_id=old, confirm_removal=shown.append)
    assert shown[0].height == 31 - len(corrected)
    assert shop.list_order_ids() == sorted(row["order_id"] for row in corrected)


@pytest.mark.parametrize("changes", [PRICES_WARN, BY_ORDER | PRICES_WARN], ids=["key", "order"])
def test_a_corrected_row_does_not_count_beside_its_original_where_collisions_warn(shop, changes):
    shop.contract_file = make_contract_file(changes)
    day = generate_sales(30)
    shop.save("day.csv", day)
    assert shop.save("again.csv", [*day[:-1], day[-1] | {"quantity": "9"}]).summary["accepted"] == 0


@parametrize_contracts
@pytest.mark.parametrize(
    "busy", [{}, {"seconds": False, "minutes": 30}, {"seconds": False, "minutes": 1}], ids=str
)
def test_a_second_till_is_no_correction(shop, changes, busy):
    shop.contract_file = make_contract_file(changes)
    shop.save("one.csv", generate_sales(300, **busy))
    second = shop.save("two.csv", generate_sales(300, "B", seed=1, **busy))
    assert (second.summary["accepted"], second.replacement_candidates) == (300, [])


def test_a_blocked_run_stops_its_day_until_it_is_replaced(shop):
    day = generate_sales(9)
    broken = [{name: cell for name, cell in row.items() if name != "quantity"} for row in day]
    (blocked,) = shop.save("first.csv", broken).run_ids
    assert shop.save("second.csv", day).summary["corrects"] == [blocked]
    assert shop.saved_source.get_daily_status(FRIDAY).status == "stop"
    shop.save("second.csv", replace_run_id=blocked)
    assert (
        shop.saved_source.get_daily_status().status,
        shop.saved_source.get_daily_status().scorecard.rows,
    ) == ("trust", 9)


@pytest.mark.parametrize(
    ("name", "arrival", "offered"),
    [
        ("other.csv", "2026-08-14 22:00", False),
        ("day.csv", "2026-08-14 22:00", False),
        ("other.csv", "unknown", False),
        ("day.csv", "unknown", True),
        ("other.csv", "2026-08-16 05:30", True),
        ("other.csv", "2026-08-17 14:00", True),
    ],
)
def test_a_file_is_offered_for_an_empty_one_that_could_have_held_it(shop, name, arrival, offered):
    shop.save("friday.csv", generate_sales(9))
    (shop.inbox / name).write_bytes(b"")
    (empty,) = shop.save(name, as_of=arrival).run_ids
    result = shop.save("day.csv", generate_sales(9, "B", SATURDAY))
    assert [run.run_id for run in result.replacement_candidates] == [empty] * offered


def test_a_corrected_file_replaces_its_run_after_showing_what_vanishes(shop, home):
    (old,) = shop.save("a.csv", make_sales(3)).run_ids
    rows = [make_sale("A0", quantity="5"), make_sale("A1"), make_sale("B", quantity="2")]
    shown = []
    assert shop.check("b.csv", rows).summary["corrects"] == [old]
    (new,) = shop.save("b.csv", replace_run_id=old, confirm_removal=shown.append).run_ids
    assert shown[0]["order_id"].to_list() == ["A2"]
    assert shop.save("b.csv", replace_run_id=old).was_already_saved
    for tolerance in (None, 0.9):
        assert new in shop.save("a.csv", tolerance=tolerance).notes[0]
    assert shop.list_order_ids() == ["A0", "A1", "B"]
    with pytest.raises(StorageError, match="already replaced"):
        shop.save("c.csv", make_sales(1), replace_run_id=old)
    assert withdraw_runs.find_removed_rows(load_snapshot(home), new).height == 3
    shop.delete(new)
    assert shop.list_order_ids() == []
    shop.save("a.csv")
    assert shop.list_order_ids() == ["A0", "A1", "A2"]


def test_a_replacement_can_be_undone_by_replacing_it(shop):
    (old,) = shop.save("a.csv", make_sales(3)).run_ids
    (new,) = shop.save("b.csv", make_sales(2), replace_run_id=old).run_ids
    shop.save("a.csv", replace_run_id=new)
    assert shop.list_order_ids() == ["A0", "A1", "A2"]


def test_a_blocked_file_replaces_nothing(shop):
    (old,) = shop.save("a.csv", make_sales(2)).run_ids
    shop.save("b.csv", make_sales(2, quantity="0"), replace_run_id=old)
    assert shop.list_order_ids() == ["A0", "A1"]


def test_the_command_line_asks_before_orders_vanish_and_tells_what_came_back(shop, tmp_path):
    (old,) = shop.save("a.csv", make_sales(2)).run_ids
    shop.save("later.csv", [make_sale("A0"), *generate_sales(3, "B", SATURDAY)])
    refused = run_cli(
        "check", write_csv(tmp_path / "b.csv", [make_sale("C", quantity="3")]), "--replace", old
    )
    assert refused.returncode == 2
    assert "2 accepted rows would vanish" in refused.stderr
    assert "A1" in refused.stderr
    assert run_cli("delete", old, answer="n\n").returncode == 2
    assert shop.list_order_ids() == ["A0", "A1", "B0", "B1", "B2"]
    done = run_cli("delete", old, answer="y\n")
    assert "2 accepted rows would vanish" in done.stderr
    assert "1 row of other files would count in place" in done.stderr
    assert "1 row of later.csv came back" in done.stdout
    assert shop.list_order_ids() == ["A0", "B0", "B1", "B2"]


def test_replacing_a_run_whose_rows_cannot_be_read_frees_the_later_copies(shop, home):
    (old,) = shop.save("a.csv", make_sales(2)).run_ids
    shop.save("later.csv", [make_sale("A1"), *generate_sales(1, "B", SATURDAY)])
    rows = get_run_directory(home, old) / "accepted.parquet"
    rows.write_bytes(bytes(rows.stat().st_size))
    replaced = shop.save("b.csv", make_sales(1), replace_run_id=old)
    assert [(change.file_name, change.accepted_change) for change in replaced.changes] == [
        ("later.csv", 1)
    ]
    assert sorted(shop.export_rows()["order_id"]) == ["A0", "A1", "B0"]


@pytest.mark.parametrize("setting", ["per_day: true", "per_file: true", "look_back_days: 0"])
def test_numbering_that_restarts_is_named_with_the_setting_that_admits_it(shop, setting):
    shop.save("friday.csv", generate_sales(30))
    result = shop.check("saturday.csv", generate_sales(30, day=SATURDAY, seed=1)).summary
    assert "key.per_day" in " ".join([*result["blocked"], *result["notes"]])
    shop.contract_file = make_contract_file({"look_back_days: 30": setting})
    assert shop.check("saturday.csv").summary["accepted"] == 30


def test_numbering_that_restarts_the_next_day_is_no_correction(shop):
    shop.save("14.csv", make_sales(6))
    later = shop.save("15.csv", make_sales(6, quantity="2", order_ts="2026-08-15 10:00:00"))
    assert (later.replacement_candidates, "restart" in later.summary["blocked"][-1]) == ([], True)


@pytest.mark.parametrize("resent", [2, 9])
def test_resent_sales_are_booked_to_today_also_beside_a_late_sale_of_yesterday(shop, resent):
    yesterday = make_sales(10, "Y", order_ts="2026-08-13 19:00:00")
    shop.save("13.csv", yesterday[:9])
    shop.save("14.csv", yesterday[9 - resent :] + make_sales(20, "T"))
    days = [shop.saved_source.get_daily_status(date(2026, 8, day)).scorecard for day in (13, 14)]
    assert [(day.accepted, day.quarantined) for day in days] == [(10, 0), (20, resent)]
    assert shop.export_rows(date(2026, 8, 14), quarantined=True).height == resent


@pytest.mark.parametrize("changes", [BY_ORDER, NO_KEY], ids=["order", "neither"])
@pytest.mark.parametrize("blank", ["order_ts", "store_id", "product_id", "quantity"])
def test_a_correction_that_fills_in_an_accepted_blank_counts_it_once(shop, changes, blank):
    shop.contract_file = make_contract_file(changes | {"late: warn": "missing: warn"})
    day = generate_sales(30)
    (first,) = shop.save("a.csv", [*day[:12], day[12] | {blank: ""}, *day[13:]]).run_ids
    assert shop.export_rows().height == 30
    shop.save("b.csv", day)
    assert shop.export_rows().height == 30
    shop.save("b.csv", replace_run_id=first)
    assert shop.export_rows()[blank].count() == shop.export_rows().height == 30


@parametrize_contracts
def test_a_few_of_yesterdays_sales_under_new_ids_are_suspected(shop, changes):
    shop.contract_file = make_contract_file(changes)
    friday = generate_sales(40)
    shop.save("friday.csv", friday)
    result = shop.save(
        "saturday.csv", [*renumber_orders(friday[-4:]), *generate_sales(30, "B", SATURDAY)]
    )
    assert result.summary["accepted"] == 30
    assert [run.file_name for run in result.replacement_candidates] == ["friday.csv"]


@pytest.mark.parametrize("changes", [BY_ORDER, NO_KEY], ids=["order", "neither"])
def test_a_refund_under_its_sales_id_and_time_is_no_resend(shop, changes):
    marks = {"columns:\n": "returns: {kind: [refund]}\ncolumns:\n  kind: {}\n"}
    shop.contract_file = make_contract_file(changes | marks)
    friday = [row | {"kind": "sale"} for row in generate_sales(30)]
    shop.save("friday.csv", friday)
    shop.save("refunds.csv", [row | {"kind": "refund"} for row in friday[:3]])
    kept = sum(int(row["quantity"]) * float(row["unit_price"]) for row in friday[3:])
    assert shop.saved_source.get_daily_status(FRIDAY).revenue == pytest.approx(kept)


def test_an_overlap_that_starts_after_its_orders_first_line_counts_once(shop):
    shop.contract_file = make_contract_file(BY_ORDER | {"late: warn": "missing: warn"})
    friday = generate_sales(30)
    shop.save("friday.csv", friday)
    overlap = [friday[-5] | {"order_ts": "", "store_id": ""}, *friday[-4:]]
    result = shop.save("saturday.csv", [*overlap, *generate_sales(30, "B", SATURDAY)])
    assert (result.summary["accepted"], shop.export_rows().height) == (30, 60)


@pytest.mark.parametrize("arrival", ["2026-08-14 22:00", "2026-08-15 05:30"])
def test_an_empty_file_stops_the_day_that_it_was_to_close(shop, arrival):
    shop.save("friday.csv", generate_sales(30))
    (shop.inbox / "S02.csv").write_bytes(b"")
    shop.save("S02.csv", as_of=arrival)
    assert (
        shop.saved_source.get_daily_status().day,
        shop.saved_source.get_daily_status().status,
    ) == (FRIDAY, "stop")


@pytest.mark.parametrize("change", [{"quantity": "9"}, {"kind": "refund"}])
def test_a_corrections_changed_line_waits_with_no_id_to_go_by(shop, change):
    marks = {"columns:\n": "returns: {kind: [refund]}\ncolumns:\n  kind: {}\n"}
    shop.contract_file = make_contract_file(NO_KEY | marks)
    day = [row | {"kind": "sale"} for row in generate_sales(30)]
    shop.save("a.csv", day)
    result = shop.save("b.csv", [*day[:12], day[12] | change, *day[13:]])
    assert (shop.export_rows().height, result.summary["quarantined"]) == (30, 30)


def test_a_waiting_correction_asks_for_a_look_and_stops_nothing(shop):
    shop.save("a.csv", day := generate_sales(30))
    shop.save("b.csv", renumber_orders(day))
    assert [anomaly.kind for anomaly in shop.saved_source.get_daily_status().anomalies] == [
        "correction"
    ]
    assert shop.saved_source.get_daily_status().status == "look"


def test_a_negative_line_under_its_sales_id_and_time_is_a_return(shop):
    shop.contract_file = make_contract_file(BY_ORDER | {", min: 1": ""})
    day = generate_sales(30)
    shop.save("a.csv", day)
    result = shop.save("b.csv", [day[4] | {"quantity": "-1"}, *generate_sales(9, "B", SATURDAY)])
    assert (result.summary["verdict"], shop.export_rows().height) == ("pass", 40)


def test_an_export_has_the_shops_own_clock(shop):
    shop.contract_file = make_contract_file({"time_zone: UTC": "time_zone: Australia/Sydney"})
    shop.save("a.csv", make_sales(1, order_ts="2026-08-14 08:30:00"))
    path = shop.inbox / "day.xlsx"
    export_accepted_rows(shop.saved_source, path, PartitionFilter(FRIDAY, FRIDAY))
    assert openpyxl.load_workbook(path).active["F2"].value.isoformat() == "2026-08-14T08:30:00"


@pytest.mark.parametrize("change", ["omitted", "filled"])
def test_a_correction_of_one_line_has_that_lines_amount_at_stake(shop, change):
    shop.contract_file = make_contract_file({"late: warn": "missing: warn"})
    day = generate_sales(20)
    day[7] |= {"product_id": "P004", "unit_price": "4.50", "quantity": "3"}
    if change == "omitted":
        shop.save("first.csv", day)
        shop.save("second.csv", [*day[:7], *day[8:]])
    else:
        shop.save("first.csv", [*day[:7], day[7] | {"unit_price": ""}, *day[8:]])
        shop.save("second.csv", day)
    items = ReviewQueue(shop.saved_source).open_items
    assert [item.money for item in items if item.kind == "correction"] == [13.5]
