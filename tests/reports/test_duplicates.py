import kiosko_dq
from kiosko_dq.reports.duplicates import (
    DuplicateReport,
    build_duplicate_table,
    search_duplicate_groups,
)
from tests.sales import ROOT, make_kiosko_contract, make_sale, write_csv


def test_every_copy_is_shown_and_the_kept_one_among_them(check):
    rows = [make_sale("A", unit_price="")] * 12 + [make_sale("A"), make_sale("B"), make_sale("B")]
    report = DuplicateReport.from_result(check(rows).validation_result, make_kiosko_contract())
    outcomes = [
        line.facts[1] for line in build_duplicate_table(report.rows, None, show_files=False).lines
    ]
    assert outcomes[:13] == ["✕ Dropped"] * 12 + ["✓ Counts"]
    assert search_duplicate_groups(report.rows, "14").sum() == 15
    assert search_duplicate_groups(report.rows, "16").to_list() == [False] * 13 + [True] * 2


def test_a_sale_in_three_files_is_one_repeated_key(tmp_path):
    for hour, name in enumerate("abc", 10):
        own = [make_sale(f"{name}{n}", order_ts=f"2026-08-14 {hour}:00:00") for n in range(3)]
        write_csv(tmp_path / "day" / f"{name}.csv", [make_sale("A"), *own])
    report = DuplicateReport.from_result(
        kiosko_dq.check(tmp_path / "day").validation_result, make_kiosko_contract()
    )
    assert report.format_headline().startswith("1 key is repeated: 1 resend and 0 collisions.")
    assert report.rows["dq_file"].to_list() == ["a.csv", "b.csv", "c.csv"]


def test_a_keyless_patch_files_duplicates_are_counted(tmp_path):
    directory = ROOT / "data" / "qsr_pos"
    path = tmp_path / "fix.csv"
    contract = kiosko_dq.load_contract("qsr_pos")
    kiosko_dq.check(directory / "duplicated_batch_2026-08-12.csv", contract).quarantined.write_csv(
        path
    )
    report = DuplicateReport.from_result(
        kiosko_dq.check(path, contract).validation_result, contract
    )
    assert report.format_headline() == "6 rows are copies of sales that are kept elsewhere."


def test_a_second_item_is_neither_called_a_repeat_nor_denied(check):
    contract = make_kiosko_contract(key=None, actions={"identical_rows": "off"})
    report = DuplicateReport.from_result(
        check([make_sale("A"), make_sale("A")], contract).validation_result, contract
    )
    assert report.format_headline() == "No sale was sent twice."
