"""The figures of the S04 sample, through Python and through the command line."""

import polars as pl
import pytest
from pandera.errors import SchemaErrors

import kiosko_dq
from tests.sales import (
    KIOSKO_DIRECTORY,
    S04,
    get_quarantine_reasons,
    read_csv,
    run_cli,
    run_cli_json,
)

ARRIVAL = "2026-08-16 09:00"
FLAGGED_AND_ASSESSED = {
    "completeness": (1, 12),
    "uniqueness": (2, 12),
    "validity": (1, 12),
    "consistency": (1, 12),
    "accuracy": (1, 10),
    "freshness": (1, 1),
}


@pytest.mark.parametrize(
    "get_summary",
    [
        pytest.param(lambda: kiosko_dq.check(S04, as_of=ARRIVAL).to_json(), id="path"),
        pytest.param(
            lambda: kiosko_dq.check(
                pl.read_csv(S04, try_parse_dates=True), as_of=ARRIVAL
            ).to_json(),
            id="frame",
        ),
        pytest.param(lambda: run_cli_json("check", S04, "--as-of", ARRIVAL)[0], id="command"),
    ],
)
def test_the_scorecard(get_summary):
    summary = get_summary()
    assert [summary[key] for key in ("verdict", "rows", "accepted", "quarantined")] == [
        "quarantine",
        12,
        7,
        5,
    ]
    assert summary["dimensions"] == {
        name: {"flagged": flagged, "judged": assessed, "score": 1 - flagged / assessed}
        for name, (flagged, assessed) in FLAGGED_AND_ASSESSED.items()
    }
    assert summary["money"] == {"overcharged": 58.8, "undercharged": 0, "counted_twice": 1.2}
    assert summary["repeated_keys"] == {
        "resends": 1,
        "collisions": 0,
        "rows_involved": 2,
        "extra_rows": 1,
    }


def test_each_quarantined_line_says_why():
    assert get_quarantine_reasons(kiosko_dq.check(S04, as_of=ARRIVAL)) == {
        4: "unit_price is missing",
        6: "quantity is below 1",
        7: "order_id is a resend: it repeats line 3",
        9: "product_id is not in dim_product.csv",
        11: "unit_price is 60.00 against a reference of 1.20 (+4,900%, 50 times the price)",
    }


def test_the_trusted_week_is_as_described():
    week = read_csv(KIOSKO_DIRECTORY / "canonical_week.csv")
    early = [row for row in week if row["order_ts"] < "2026-08-06"]
    assert (len(week), len(early), len({row["product_id"] for row in early})) == (40, 16, 4)
    assert sum(row["product_id"] == "P001" for row in week) == 16
    periods = kiosko_dq.build_baseline(pl.read_csv(KIOSKO_DIRECTORY / "canonical_week.csv")).periods
    assert periods.select("reference_price", "standard_deviation", "distinct_prices").rows() == [
        (price, 0, 1) for price in (0.55, 1.2, 0.75, 4.5)
    ]


@pytest.mark.parametrize("infer_schema", [True, False])
def test_the_single_checks(infer_schema):
    day, week, products = (
        pl.read_csv(path, infer_schema=infer_schema)
        for path in (
            S04,
            KIOSKO_DIRECTORY / "canonical_week.csv",
            KIOSKO_DIRECTORY / "dim_product.csv",
        )
    )
    references = kiosko_dq.build_reference_prices(week)
    assert references == {"P001": 0.55, "P002": 1.2, "P003": 0.75, "P004": 4.5}
    assert kiosko_dq.build_reference_prices(day)["P002"] == 15.9
    flagged = kiosko_dq.check_price_baseline(day, references)
    assert flagged.select("order_id", "reference_price", "deviation").rows() == [
        ("ORD-9509", 1.2, 49.0)
    ]
    assert kiosko_dq.check_retransmission_consistency(day).is_empty()
    assert kiosko_dq.validate_referential_integrity(day, products)["product_id"].to_list() == [
        "P099"
    ]


def test_the_pandera_schema_takes_the_accepted_rows_and_no_worse():
    schema = kiosko_dq.contract_to_pandera_schema(kiosko_dq.load_contract())
    accepted = kiosko_dq.check(S04, as_of=ARRIVAL).accepted
    assert schema.validate(accepted).height == 7
    with pytest.raises(SchemaErrors) as raised:
        schema.validate(accepted.with_columns(pl.col("quantity") - 1), lazy=True)
    assert set(raised.value.failure_cases["column"]) == {"quantity"}


def test_the_default_output_leads_with_the_verdict():
    process = run_cli("check", S04, "--as-of", ARRIVAL)
    assert process.returncode == 3
    assert (
        "7 of 12 rows are usable. "
        "5 are set aside (4 quarantined, 1 duplicate), and the file is late."
        in " ".join(process.stdout.split())
    )
    assert "Overcharged: 58.80" in process.stdout


@pytest.mark.parametrize("parse_dates", [False, True])
def test_the_pandera_schema_takes_the_trusted_week_as_polars_reads_it(parse_dates):
    schema = kiosko_dq.contract_to_pandera_schema(kiosko_dq.load_contract())
    week = pl.read_csv(KIOSKO_DIRECTORY / "canonical_week.csv", try_parse_dates=parse_dates)
    assert schema.validate(week).height == 40
    with pytest.raises(SchemaErrors, match="is_a_time"):
        schema.validate(week.with_columns(order_ts=pl.lit("00/00/0000")), lazy=True)


@pytest.mark.parametrize(("day", "copy"), [(S04, pl.read_csv(S04)), (pl.scan_csv(S04), S04)])
def test_a_frame_of_the_day_is_no_part_of_its_baseline(day, copy):
    summary = kiosko_dq.check(
        day, history=[KIOSKO_DIRECTORY / "canonical_week.csv", copy]
    ).to_json()
    assert summary["money"]["overcharged"] == 58.8
    assert "own baseline" in summary["notes"][0]
