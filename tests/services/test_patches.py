"""A patch file changes the edited cells of its original delivery, and no others."""

import io
import json
import shutil
from datetime import UTC, datetime

import openpyxl
import polars as pl
import pytest

import kiosko_dq
from kiosko_dq.export.writers import serialize_rows
from kiosko_dq.validation.result import iter_quarantine_file_rows
from tests.sales import (
    ROOT,
    S04,
    make_sale,
    make_sales,
    read_csv,
    run_cli,
    write_csv,
    write_workbook,
)
from tests.services.shop import (
    BY_ORDER,
    NO_KEY,
    make_contract_file,
)

S04_EDITS = {
    4: {"unit_price": "0.75"},
    6: {"quantity": "1"},
    9: {"product_id": "P004", "unit_price": "4.50"},
    11: {"unit_price": "1.20"},
}


def list_quarantined_rows(file_result):
    return pl.concat(iter_quarantine_file_rows(file_result.result)).to_dicts()


def apply_edits(rows, lines=S04_EDITS):
    return [
        row | S04_EDITS[line] if (line := int(row["dq_line"])) in lines else row for row in rows
    ]


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_patch_counts_its_own_rows_and_lets_no_resend_in(shop, is_saved):
    patch = shop.save("fix.csv", apply_edits(list_quarantined_rows(shop.check(S04, save=is_saved))))
    assert [patch.summary[key] for key in ("rows", "accepted", "quarantined")] == [5, 4, 1]
    assert [(row["dq_line"], row["order_id"]) for row in list_quarantined_rows(patch)] == [
        (7, "ORD-9502")
    ]
    shop.save(S04)
    assert shop.list_order_ids() == [f"ORD-95{number:02}" for number in range(1, 12)]
    day = shop.saved_source.get_daily_status().scorecard
    assert (day.rows, day.quarantined, shop.export_rows(quarantined=True).height) == (12, 1, 1)


def test_an_untouched_duplicated_batch_stays_out_though_its_original_was_never_saved(shop):
    shop.contract_file = shop.contract_file.find("qsr_pos")
    rows = list_quarantined_rows(shop.check(ROOT / "data/qsr_pos/duplicated_batch_2026-08-12.csv"))
    assert (len(rows), shop.check("fix.csv", rows).summary["accepted"]) == (6, 0)


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize(
    "changes",
    [{}, NO_KEY, BY_ORDER, {"look_back_days: 30": "look_back_days: 0"}, {", time: order_ts": ""}],
    ids=["key", "no-key", "order", "no-look-back", "no-time"],
)
def test_a_quarantine_file_patched_in_steps_brings_each_row_once(shop, changes, is_saved):
    shop.contract_file = make_contract_file(changes)
    batch = [make_sale(f"A{n}", order_ts=f"2026-08-14 09:0{n}") for n in range(2)]
    rows = list_quarantined_rows(
        shop.check(
            "day.csv",
            [*batch, make_sale("B", quantity="0"), make_sale("C", quantity="0"), *batch],
            save=is_saved,
        )
    )
    for step, quantity in ((0, "1"), (1, "1"), (1, "3")):
        rows[step]["quantity"] = quantity
        shop.save("quarantine.csv", rows)
    assert shop.list_order_ids() == (["A0", "A1", "B", "C"] if is_saved else ["B", "C"])
    assert shop.export_rows().filter(order_id="C")["quantity"].item() == 3


def test_two_identical_keyless_rows_that_are_both_patched_stay_two(shop):
    shop.contract_file = make_contract_file(NO_KEY)
    rows = list_quarantined_rows(
        shop.save("day.csv", [make_sale("A"), *[make_sale("B", unit_price="")] * 2])
    )
    shop.save("fix.csv", [row | {"unit_price": "1.2"} for row in rows])
    assert shop.list_order_ids() == ["A", "B", "B"]


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize("with_old_cells", [True, False])
def test_what_a_spreadsheet_only_reformatted_keeps_its_value(shop, is_saved, with_old_cells):
    failing_cells = {"quantity": "0", "store_id": "0041", "order_ts": "2026-08-03 09:12:47"}
    (row,) = list_quarantined_rows(
        shop.check(
            "day.csv",
            [make_sale("A"), make_sale("123456789012345678", **failing_cells)],
            save=is_saved,
        )
    )
    row.update(
        order_id="1.23457E+17",
        store_id="41",
        order_ts="8/3/2026 9:12",
        unit_price="1.2",
        quantity="2",
    )
    if is_saved and not with_old_cells:
        del row["dq_was"]
    assert pl.concat(shop.save("fix.csv", [row]).result.iter_accepted_rows()).rows() == [
        (
            "123456789012345678",
            "0041",
            "P002",
            2,
            1.2,
            datetime(2026, 8, 3, 9, 12, 47, tzinfo=UTC),
            3,
        )
    ]


@pytest.fixture
def european(shop):
    shop.contract_file = make_contract_file({"tolerance: 0.5": "tolerance: 5000"})
    path = write_csv(shop.inbox / "day.csv", [make_sale("A"), *make_sales(2, "B", unit_price="")])
    path.write_text(path.read_text().replace(",", ";").replace("1.20", "1,20"))
    return shop.save("day.csv")


def test_a_cell_stored_as_a_number_is_that_number_whatever_the_decimal_mark(shop, european):
    workbook = openpyxl.load_workbook(
        io.BytesIO(serialize_rows(iter_quarantine_file_rows(european.result), "xlsx"))
    )
    workbook.active["E2"], workbook.active["E3"] = 1.659, 0.75
    workbook.save(shop.inbox / "fix.xlsx")
    shop.save("fix.xlsx")
    assert shop.export_rows()["unit_price"].to_list() == [1.2, 1.659, 0.75]


@pytest.mark.parametrize(
    ("typed", "prices"),
    [(("1,659", "0,75"), [1.659, 0.75]), (("1.659", "0.75"), [1.659, 0.75]), (("1.659", ""), None)],
)
def test_a_number_typed_as_text_is_read_one_way_or_asked_about(shop, european, typed, prices):
    rows = [
        row | {"unit_price": text}
        for row, text in zip(list_quarantined_rows(european), typed, strict=True)
    ]
    file_result = shop.save("fix.csv", rows)
    assert shop.export_rows()["unit_price"].to_list() == [1.2, *(prices or [])]
    assert ("--decimal" in " ".join(file_result.summary["blocked"])) == (prices is None)


@pytest.mark.parametrize("is_saved", [True, False])
def test_of_a_key_conflict_the_one_copy_that_is_kept_is_accepted(shop, is_saved):
    rows = list_quarantined_rows(
        shop.check(
            "day.csv", [make_sale("A"), make_sale("B"), make_sale("B", quantity="2")], save=is_saved
        )
    )
    assert shop.save("both.csv", rows).summary["accepted"] == 0
    shop.save("one.csv", rows[1:])
    shop.save("day.csv")
    (other,) = shop.export_rows(quarantined=True).to_dicts()
    assert shop.save("other.csv", [other]).summary["accepted"] == 0
    assert shop.export_rows()["order_id", "quantity"].rows() == [("A", 1), ("B", 2)]


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_patch_written_into_its_original_s_directory_leaves_the_whole_day(
    shop, tmp_path, is_saved, in_place
):
    output_directory = tmp_path / "out"
    shop.check(S04, output_directory=output_directory, save=is_saved)
    for lines, accepted, quarantined_lines in (
        ([4], 8, [6, 7, 9, 11]),
        ([4], 8, [6, 7, 9, 11]),
        ([6, 11], 10, [7, 9]),
    ):
        rows = apply_edits(read_csv(output_directory / "quarantine.csv"), lines)
        selected_rows = [row for row in rows if int(row["dq_line"]) in lines]
        path = (
            write_csv(output_directory / "quarantine.csv", rows)
            if in_place
            else tmp_path / "fix.csv"
        )
        shop.check(
            path,
            None if in_place else selected_rows,
            output_directory=output_directory,
            save=is_saved,
        )
        orders = pl.read_parquet(output_directory / "accepted.parquet")["order_id"]
        assert (len(orders), orders.n_unique()) == (accepted, accepted)
        assert [
            int(row["dq_line"]) for row in read_csv(output_directory / "quarantine.csv")
        ] == quarantined_lines
    assert sorted(path.name for path in output_directory.iterdir()) == [
        "accepted.parquet",
        "quarantine.csv",
    ]


def test_the_other_copy_of_a_key_conflict_cannot_follow_the_first_into_a_directory(shop, tmp_path):
    output_directory = tmp_path / "out"
    shop.check(
        "day.csv",
        [make_sale("A"), make_sale("B"), make_sale("B", quantity="2")],
        output_directory=output_directory,
    )
    for _ in range(2):
        shop.check(
            "fix.csv",
            read_csv(output_directory / "quarantine.csv")[:1],
            output_directory=output_directory,
        )
    assert pl.read_parquet(output_directory / "accepted.parquet")["order_id"].to_list() == [
        "A",
        "B",
    ]


def test_a_patch_written_elsewhere_gives_only_its_own_rows(shop, tmp_path):
    shop.save(
        "fix.csv",
        apply_edits(list_quarantined_rows(shop.save(S04)), [4]),
        output_directory=tmp_path / "out",
    )
    assert pl.read_parquet(tmp_path / "out" / "accepted.parquet")["order_id"].to_list() == [
        "ORD-9503"
    ]


def test_an_out_directory_inside_the_inbox_is_not_checked(shop):
    write_csv(shop.inbox / "day.csv", [make_sale("A"), make_sale("B", quantity="0")])
    for _ in range(2):
        assert (
            len(
                shop.check_all(
                    "", save=True, output_directory=shop.inbox / "out", use_subdirectories=True
                )
            )
            == 1
        )
    assert len(shop.check_all("")) == 1


def test_one_patch_file_patches_several_stores_and_takes_rows_that_were_added(shop):
    for store in ("S01", "S02"):
        shop.save(
            f"{store}.csv",
            [make_sale(f"{store}A", store_id=store), make_sale(store, store_id=store, quantity="")],
        )
    rows = [row | {"quantity": "1"} for row in shop.export_rows(quarantined=True).to_dicts()]
    rows.append(dict.fromkeys(rows[0], "") | make_sale("added", quantity="7"))
    assert [shop.save("fix.csv", rows).summary["accepted"] for _ in range(2)] == [3, 3]
    assert shop.list_order_ids() == ["S01", "S01A", "S02", "S02A", "added"]


def test_a_file_that_is_revalidated_keeps_its_patch_and_a_later_resend_stays_out(shop):
    first = shop.save("monday.csv", [make_sale("A"), make_sale("B", unit_price="2.00")])
    shop.save("fix.csv", [list_quarantined_rows(first)[0] | {"unit_price": "1.20"}])
    shop.save("tuesday.csv", [make_sale(order, order_ts="2026-08-15 09:00") for order in "BC"])
    for name in ("monday.csv", "tuesday.csv"):
        shop.save(name, tolerance=0.9)
    assert shop.export_rows()["order_id", "unit_price"].rows() == [
        ("A", 1.2),
        ("B", 1.2),
        ("C", 1.2),
    ]


def test_a_patch_takes_no_accepted_row_out_though_the_current_rules_are_stricter(shop):
    first = shop.save(
        "a.csv", [make_sale("A", unit_price="2.00"), make_sale("B", quantity="0")], tolerance=0.9
    )
    shop.save("fix.csv", [list_quarantined_rows(first)[0] | {"quantity": "1"}])
    assert shop.list_order_ids() == ["A", "B"]


def test_a_patch_of_a_file_that_was_replaced_is_refused(shop):
    first = shop.save("a.csv", [make_sale("A"), make_sale("B", quantity="0")])
    shop.save("b.csv", [make_sale("A"), make_sale("C")], replace_run_id=first.run_ids[0])
    refused = shop.save("fix.csv", [list_quarantined_rows(first)[0] | {"quantity": "1"}])
    assert "has replaced" in refused.summary["blocked"][0]
    assert shop.list_order_ids() == ["A", "C"]


@pytest.mark.parametrize("name", [str.upper, lambda name: name.replace("_", " ").title()])
def test_a_patch_is_known_whatever_was_done_to_its_names_and_spaces(shop, name):
    rows = apply_edits(list_quarantined_rows(shop.check(S04)))
    spaced = [{name(key): f" {cell or ''}" for key, cell in row.items()} for row in rows]
    assert [row["dq_line"] for row in list_quarantined_rows(shop.check("fix.csv", spaced))] == [7]


def test_a_patch_that_has_lost_its_origins_is_known_by_its_lines_and_reasons(shop):
    rows = apply_edits(list_quarantined_rows(shop.save(S04)))
    shop.save("fix.csv", [dict(list(row.items())[:8]) for row in rows])
    assert (shop.saved_source.get_daily_status().scorecard.rows, len(shop.list_order_ids())) == (
        12,
        11,
    )


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_patched_line_keeps_the_fields_of_its_orders_first_line(shop, is_saved):
    shop.contract_file = make_contract_file(
        BY_ORDER | {r"(order_id|store_id|order_ts): \{": r"\1: {per_order: true, "}
    )
    later = {"order_id": "", "store_id": "", "order_ts": "", "product_id": "P001"}
    later |= {"unit_price": "0.55", "quantity": "x"}
    rows = [
        make_sale("A", quantity="x"),
        make_sale("B", order_ts="2026-08-14 11:11:11"),
        make_sale("B") | later,
    ]
    shop.check("day.csv", rows, save=is_saved, output_directory=shop.inbox / "out")
    edited_rows = [
        row | {"quantity": "7"} for row in read_csv(shop.inbox / "out" / "quarantine.csv")
    ]
    shop.save("fix.csv", edited_rows)
    ((order, time),) = shop.export_rows().filter(product_id="P001")["order_id", "order_ts"].rows()
    assert (order, time.hour) == ("B", 11)


def test_a_patch_is_refused_where_the_saved_line_has_blanks_for_its_cells(shop):
    file_result = shop.save(
        "day.csv", [make_sale("A"), make_sale("B", product_id="", unit_price="")]
    )
    (row,) = shop.read_quarantine(file_result)
    original_cells = json.loads(row["dq_was"]) | {"product_id": "P001", "unit_price": "0.55"}
    other = shop.save(
        "fix.csv", [row | original_cells | {"dq_was": json.dumps(original_cells), "quantity": "2"}]
    )
    assert "is not the row that this file has" in str(other.read_error)


@pytest.mark.parametrize("with_original", [True, False])
def test_a_patch_that_is_checked_with_its_original_or_its_copy_counts_once(shop, with_original):
    rows = apply_edits(list_quarantined_rows(shop.check(S04)))
    write_csv(shop.inbox / "fix.csv", rows)
    write_workbook(shop.inbox / "fix.xlsx", Rows=rows)
    if with_original:
        shutil.copy(S04, shop.inbox / "day.csv")
    result = kiosko_dq.check(shop.inbox, as_of="unknown")
    row_count, accepted_count = (12, 11) if with_original else (5, 4)
    assert (result.scorecard.rows, result.scorecard.accepted) == (row_count, accepted_count)
    assert result.accepted["order_id"].n_unique() == result.accepted.height == accepted_count
    assert f"{accepted_count} of {row_count} rows are usable" in run_cli("check", shop.inbox).stdout
