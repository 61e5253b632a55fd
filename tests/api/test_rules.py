"""Each rule and each action, on the smallest file that shows it."""

from datetime import date

import pytest

import kiosko_dq
from kiosko_dq.contract.serialization import parse_contract
from kiosko_dq.reports import messages
from kiosko_dq.rules.scorecard import Score
from tests.sales import (
    KIOSKO_DIRECTORY,
    get_dimension_counts,
    get_quarantine_reasons,
    make_kiosko_contract,
    make_sale,
    make_sales,
    write_csv,
)

HEADER = "order_id,store_id,product_id,quantity,unit_price,order_ts\n"


def make_contract(text):
    return parse_contract(f"name: own\n{text}")


def test_a_clean_file_passes(check):
    assert check(make_sales(3)).scorecard.verdict == "pass"


def test_a_malformed_line_counts_under_validity_alone(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text(HEADER + "A,S01,P002,1,1.20,2026-08-14 09:00\nA,S01,P099\n")
    result = kiosko_dq.check(path, as_of="2026-08-15 06:00")
    assert get_dimension_counts(result, "validity") == (1, 2)
    assert (
        get_dimension_counts(result, "completeness")
        == get_dimension_counts(result, "uniqueness")
        == (0, 1)
    )
    assert result.quarantined.select("dq_line", "dq_text").rows() == [(3, "A,S01,P099")]


def test_a_file_with_no_rows_is_blocked_and_not_assessed(tmp_path):
    (tmp_path / "day.csv").write_text(HEADER)
    scorecard = kiosko_dq.check(tmp_path / "day.csv").scorecard
    assert scorecard.verdict == "fail"
    assert {score.value for score in scorecard.dimensions.values()} == {None}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (HEADER.replace("unit_price", "cost"), "missing: unit_price"),
        (HEADER.replace("order_ts", "Unit Price"), "unit_price appears more than once"),
        ("a,b,c,d,e,f\n", "wrong file"),
    ],
)
def test_wrong_columns_block_the_file_and_quarantine_its_rows(tmp_path, header, message):
    (tmp_path / "day.csv").write_text(header + "A,S01,P002,1,1.20,2026-08-14 09:00\n")
    result = kiosko_dq.check(tmp_path / "day.csv")
    assert message in " ".join(result.to_json()["blocked"])
    assert (result.accepted.height, result.quarantined.height) == (0, 1)


@pytest.mark.parametrize(
    ("action", "verdict", "accepted"),
    [("warn", "warn", 2), ("quarantine", "quarantine", 1), ("fail", "fail", 0)],
)
def test_the_contract_sets_the_action(check, action, verdict, accepted):
    result = check(
        [make_sale("A"), make_sale("B", product_id="P099")],
        make_kiosko_contract(actions={"orphan": action}),
    )
    assert (result.scorecard.verdict, result.accepted.height) == (verdict, accepted)
    assert get_dimension_counts(result, "consistency") == (1, 2)


@pytest.mark.parametrize(("limit", "verdict"), [(0.25, "quarantine"), (0.24, "fail")])
def test_more_quarantined_than_the_limit_blocks(check, limit, verdict):
    rows = [*make_sales(3), make_sale("B", quantity="0")]
    assert check(rows, make_kiosko_contract(max_quarantined=limit)).scorecard.verdict == verdict


def test_an_extra_column_and_damaged_text_only_warn(check):
    result = check([make_sale("A", note="x"), make_sale("B", store_id="Jalape?o", note="y")])
    assert result.scorecard.verdict == "warn"
    assert get_dimension_counts(result, "validity") == (1, 2)
    assert result.accepted["note"].to_list() == ["x", "y"]


def test_patterns_lists_markers_and_date_ranges(check):
    contract = make_contract("""
columns:
  code: {pattern: "Q[0-9]{3}|none", required: true, missing: [NA]}
  size: {type: integer, allowed: [1, 2]}
  sold: {type: timestamp, max: 2026-08-14}
""")
    cells = [
        ("Q001", "2.0", "2026-08-14 23:59"),
        ("Q0012", "1", ""),
        ("NA", "", ""),
        ("none", "3", ""),
        ("Q002", "1", "2026-08-15 00:00"),
    ]
    rows = [dict(zip(contract.columns, row, strict=True)) for row in cells]
    assert get_quarantine_reasons(check(rows, contract)) == {
        3: "code does not match Q[0-9]{3}|none",
        4: "code is missing",
        5: "size is not an allowed value",
        6: "sold is after 2026-08-14",
    }


def test_cross_column_rules_skip_what_is_missing(check):
    contract = make_contract("""
columns:
  n: {type: integer}
  p: {type: number}
  total: {type: number}
  a: {type: date}
  b: {type: date}
rules:
  - {column: total, equals_product_of: [n, p]}
  - {column: b, not_before: a}
""")
    cells = [
        ("3", "0.55", "1.66", "2026-08-14", "2026-08-14"),
        ("3", "0.55", "1.67", "2026-08-14", ""),
        ("", "0.55", "9", "2026-08-14", "2026-08-13"),
        ("", "", "9", "", ""),
    ]
    result = check([dict(zip(contract.columns, row, strict=True)) for row in cells], contract)
    assert get_quarantine_reasons(result) == {3: "total is not n × p", 4: "b is before a"}
    assert get_dimension_counts(result, "consistency") == (2, 3)


def test_columns_may_have_any_name(check):
    names = ["^a.*$", "*", "row", "group", "value", "literal", "0"]
    columns = {name: {"type": "integer", "min": 1} for name in names}
    contract = kiosko_dq.Contract(name="odd", columns=columns, key={"columns": names[:2]})
    result = check([dict.fromkeys(names, cell) for cell in "1120"], contract)
    assert list(get_quarantine_reasons(result)) == [3, 5]
    assert result.accepted.columns == names


def test_the_good_copy_of_a_resend_is_kept(check):
    result = check(
        [make_sale("A", unit_price=""), make_sale("A", unit_price="1.2"), make_sale("A")]
    )
    assert list(get_quarantine_reasons(result)) == [2, 4]
    assert result.scorecard.money["counted_twice"] == 1.2


def test_a_key_may_restart_by_store_and_business_day(check):
    key = {
        "columns": ["order_id"],
        "per_store": True,
        "per_day": True,
        "resend_may_change": ["order_ts"],
    }
    rows = [
        make_sale("1", order_ts="2026-08-13 22:00"),
        make_sale("1", order_ts="2026-08-14 03:59"),
        make_sale("1", order_ts="2026-08-14 04:00"),
        make_sale("1", order_ts="2026-08-14 04:00", store_id="S02"),
    ]
    assert list(
        get_quarantine_reasons(
            check(rows, make_kiosko_contract(key=key, day_starts_at=4, time_zone="Asia/Tokyo"))
        )
    ) == [3]


def test_without_a_key_a_second_item_stays_and_a_second_batch_goes(check):
    batch = [
        make_sale("A"),
        make_sale("A"),
        make_sale("A", quantity="2"),
        make_sale("B"),
        make_sale("C"),
    ]
    same_order_twice = [make_sale("D"), make_sale("D", quantity="2")] * 2
    roles = {**dict(make_kiosko_contract().roles), "order": "order_id"}
    result = check([*batch, *same_order_twice, *batch], make_kiosko_contract(key=None, roles=roles))
    assert list(get_quarantine_reasons(result)) == [11, 12, 13, 14, 15]
    assert result.scorecard.money["counted_twice"] == 7.2


def test_a_date_and_a_time_in_two_columns_are_one_timestamp(check):
    rows = make_sales(2)
    split = [{**row, "Date": "14.08.2026", "Time": "9:00 AM"} for row in rows]
    for row in split:
        del row["order_ts"]
    assert check(split).accepted.equals(check(rows).accepted)


def test_an_hour_that_the_clocks_skipped_is_invalid(check):
    times = ["2026-11-01 01:30:00", "2026-03-08 02:30:00"]
    rows = [make_sale(time, order_ts=time, product_id="P001", unit_price="0.55") for time in times]
    assert list(
        get_quarantine_reasons(
            check(rows, make_kiosko_contract(time_zone="America/New_York"), as_of="2026-11-02")
        )
    ) == [3]


@pytest.mark.parametrize(
    ("as_of", "late"),
    [("2026-08-15 09:00", (0, 1)), ("2026-08-15 09:00:01", (1, 1)), ("unknown", (0, 0))],
)
def test_freshness_is_assessed_at_the_arrival(check, as_of, late):
    rows = [make_sale("A"), make_sale("B", order_ts="2026-08-10 09:00")]
    assert get_dimension_counts(check(rows, as_of=as_of), "freshness") == late


@pytest.mark.parametrize(
    ("history_days", "rows", "volume"),
    [(3, 13, (0, 1)), (3, 12, (1, 1)), (3, 60, (1, 1)), (2, 12, (0, 0))],
)
def test_volume_is_assessed_against_the_usual_day(check, tmp_path, history_days, rows, volume):
    history = [
        write_csv(tmp_path / f"{day}.csv", make_sales(20, order_ts=f"2026-08-0{day + 1} 09:00"))
        for day in range(history_days)
    ]
    previous_day_sale = make_sale("late", order_ts="2026-08-13 23:59")
    volume_summary = check([*make_sales(rows), previous_day_sale], history=history).to_json()[
        "volume"
    ]
    assert (volume_summary["flagged"], volume_summary["judged"]) == volume


def test_an_approved_price_applies_from_its_day(check):
    approvals = [
        {"product": "P002", "price": 3.0, "since": date(2026, 8, 14)},
        {"product": "P002", "price": 6.0, "since": date(2026, 8, 14), "kind": "normal"},
    ]
    contract = make_kiosko_contract(
        prices={**dict(make_kiosko_contract().prices), "approvals": approvals}
    )
    rows = [
        make_sale(f"{day}@{price}", unit_price=price, order_ts=f"2026-08-{day} 09:00")
        for day in (13, 14)
        for price in ("1.20", "3.00", "6.00")
    ]
    result = check(rows, contract)
    assert result.accepted["order_id"].to_list() == ["13@1.20", "14@3.00", "14@6.00"]
    assert result.scorecard.money["undercharged"] == 1.8


@pytest.mark.parametrize(("judge_zero", "accuracy"), [(True, (1, 2)), (False, (0, 1))])
def test_a_price_of_zero_is_assessed_unless_the_contract_says_not(check, judge_zero, accuracy):
    contract = make_kiosko_contract(
        prices={**dict(make_kiosko_contract().prices), "judge_zero": judge_zero}
    )
    assert (
        get_dimension_counts(
            check([make_sale("A"), make_sale("B", unit_price="0")], contract), "accuracy"
        )
        == accuracy
    )


def test_a_file_is_never_part_of_its_own_baseline(tmp_path):
    day = write_csv(tmp_path / "day.csv", [make_sale("A", unit_price="5.00"), make_sale("B")])
    copy = tmp_path / "copy.csv"
    copy.write_bytes(day.read_bytes())
    result = kiosko_dq.check(day, history=[copy, KIOSKO_DIRECTORY / "canonical_week.csv"])
    assert get_dimension_counts(result, "accuracy") == (1, 2)
    assert "own baseline" in result.to_json()["notes"][0]


def test_a_score_with_a_flagged_row_never_shows_as_perfect():
    scores = [Score(10**7, 1), Score(10, 0), Score(0, 0)]
    assert list(map(messages.format_score, scores)) == ["99.9%", "100%", "Not assessed"]


def test_a_pattern_may_use_flags_and_unicode_classes(check):
    contract = make_contract("columns: {code: {pattern: '(?i)q\\p{L}'}}")
    assert list(
        get_quarantine_reasons(check([{"code": code} for code in ("Qñ", "q1")], contract))
    ) == [3]


def test_accepted_rows_pass_their_contract_again(check):
    contract = make_contract(
        "columns: {day: {type: timestamp, time_from: clock}, clock: {missing: [NULL]}}"
    )
    first = check([{"day": "2026-08-14", "clock": clock} for clock in ("09:30", "NULL")], contract)
    assert first.accepted["day"].dt.minute().to_list() == [30, None]
    assert kiosko_dq.check(first.accepted, contract).accepted.equals(first.accepted)
