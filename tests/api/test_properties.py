"""Compares `check` with an independent implementation of the rules in plain Python."""

import json
from collections import defaultdict
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kiosko_dq
from kiosko_dq.readers import decoding
from tests.sales import get_dimension_counts, write_csv

ARRIVAL = datetime(2026, 8, 15, 6)
REFERENCES = {"P001": Fraction("0.55"), "P002": Fraction("1.20")}
QUANTITIES = {"1": 1, "2": 2, "2.0": 2, "0": 0, "-1": -1, "1.5": None, "abc": None, "": None}
PRICES = ["0.55", "1.2", "1.20", "1.80", "1.81", "60.00", "0.12", "0", "-1.20", "NaN", ""]
TIMES = ["2026-08-14 09:00:00", "2026-08-14 05:00:00", "2026-08-20 09:00:00", "00/00/0000", ""]


def sample_mostly(usual, others):
    return st.one_of(st.sampled_from(usual), st.sampled_from(usual), st.sampled_from(others))


daily_rows = st.lists(
    st.fixed_dictionaries(
        {
            "order_id": st.sampled_from([*"ABCDEFGH", ""]),
            "store_id": sample_mostly(["S01"], ["S01", "S02"]),
            "product_id": sample_mostly(["P002"], ["P001", "P099", " "]),
            "quantity": sample_mostly(["1"], list(QUANTITIES)),
            "unit_price": sample_mostly(["1.20"], PRICES),
            "order_ts": sample_mostly(TIMES[:2], TIMES),
        }
    ),
    min_size=1,
    max_size=25,
)


def compute_expected(rows):
    """Return the flagged and assessed rows by dimension, the quarantined rows and the impacts."""
    flagged = defaultdict(set)
    assessed = defaultdict(set)
    quarantined = set()
    copies = defaultdict(list)
    newest = {}
    parsed = []
    money = {}
    for index, row in enumerate(rows):
        product = row["product_id"].strip() or None
        quantity = QUANTITIES[row["quantity"]]
        price = None if row["unit_price"] in ("", "NaN") else Fraction(row["unit_price"])
        time = datetime.fromisoformat(row["order_ts"]) if row["order_ts"][:1] == "2" else None
        future = time and time > ARRIVAL + timedelta(days=1)
        reference = REFERENCES.get(product)
        failures = {
            "completeness": any(not cell.strip() for cell in row.values()),
            "validity": any(
                [
                    row["quantity"] and (quantity is None or quantity < 1),
                    row["unit_price"] and (price is None or price <= 0),
                    row["order_ts"] and (time is None or future),
                ]
            ),
        }
        if product or row["order_id"]:
            failures["consistency"] = product == "P099"
        if reference and price is not None:
            failures["accuracy"] = abs(price - reference) / reference > Fraction(1, 2)
            if failures["accuracy"] and quantity and quantity > 0:
                money[index] = (price - reference) * quantity
        for name, failed in failures.items():
            assessed[name].add(index)
            if failed:
                flagged[name].add(index)
                quarantined.add(index)
        if row["order_id"]:
            assessed["uniqueness"].add(index)
            copies[row["order_id"]].append(index)
        if time and not future:
            newest[row["store_id"]] = max(time, newest.get(row["store_id"], time))
        parsed.append((row["store_id"], product, quantity, price))
    for group in (group for group in copies.values() if len(group) > 1):
        flagged["uniqueness"].update(group)
        if any(
            len(set(values) - {None}) > 1
            for values in zip(*(parsed[index] for index in group), strict=True)
        ):
            flagged["consistency"].update(group)
            quarantined.update(group)
        else:
            kept_index = min(group, key=lambda index: index in quarantined)
            duplicates = set(group) - {kept_index}
            quarantined.update(duplicates)
            # A duplicate adds no other failure and no amount.
            for name in flagged.keys() - {"uniqueness"}:
                flagged[name] -= duplicates
            money = {index: amount for index, amount in money.items() if index not in duplicates}
    assessed["freshness"] = set(newest)
    flagged["freshness"] = {
        store for store, time in newest.items() if ARRIVAL - time > timedelta(hours=24)
    }
    return flagged, assessed, quarantined, money.values()


@pytest.fixture(scope="module")
def check_rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "day.csv"

    def check(rows):
        with pytest.MonkeyPatch.context() as patch:
            # Several blocks, so that counts must merge.
            patch.setattr(decoding, "CHUNK_BYTES", 400)
            return kiosko_dq.check(write_csv(path, rows), as_of=ARRIVAL)

    return check


@settings(max_examples=120)
@given(rows=daily_rows)
def test_counts_equal_those_of_a_naive_reference(check_rows, rows):
    result = check_rows(rows)
    flagged, assessed, quarantined, money = compute_expected(rows)
    for name in result.scorecard.dimensions:
        assert get_dimension_counts(result, name) == (len(flagged[name]), len(assessed[name])), name
    assert result.quarantined["dq_line"].to_list() == sorted(index + 2 for index in quarantined)
    assert result.scorecard.money["overcharged"] == float(
        sum(value for value in money if value > 0)
    )
    assert result.scorecard.money["undercharged"] == -float(
        sum(value for value in money if value < 0)
    )


@settings(max_examples=30)
@given(rows=daily_rows)
def test_accepted_plus_quarantined_is_the_input(check_rows, rows):
    result = check_rows(rows)
    quarantined = {row.pop("dq_line") - 2: row for row in result.quarantined.to_dicts()}
    for index, row in quarantined.items():
        assert json.loads(row.pop("dq_was")) == rows[index]
        assert all(row.pop(name) for name in ("dq_reasons", "dq_rules", "dq_origin"))
        assert row == rows[index]
    others = [row["order_id"] for index, row in enumerate(rows) if index not in quarantined]
    assert result.accepted["order_id"].to_list() == others


@settings(max_examples=20)
@given(rows=daily_rows, tolerances=st.lists(st.floats(0, 120), min_size=2, max_size=4))
def test_raising_the_tolerance_never_flags_more(check_rows, rows, tolerances):
    result = check_rows(rows)
    flagged = [
        get_dimension_counts(result.at_tolerance(value), "accuracy")[0]
        for value in sorted(tolerances)
    ]
    assert all(low >= high for low, high in pairwise(flagged))
