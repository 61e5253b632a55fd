import pandas as pd
import polars as pl
import pytest

import kiosko_dq
from tests.sales import KIOSKO_DIRECTORY, NEXT_MORNING, S04

PATHS = S04, KIOSKO_DIRECTORY / "canonical_week.csv", KIOSKO_DIRECTORY / "dim_product.csv"


def call_every_function(day, week, products):
    references = {"product_id": products}
    prices = kiosko_dq.build_reference_prices(week)
    return [
        kiosko_dq.check(day, as_of=NEXT_MORNING, references=references, history=week).to_json(),
        kiosko_dq.check(day, as_of=NEXT_MORNING, history=[week]).to_json(),
        kiosko_dq.profile_data(day, references=references).to_json(),
        prices,
        kiosko_dq.check_price_baseline(day, kiosko_dq.build_baseline(week)).rows(),
        kiosko_dq.check_retransmission_consistency(day, may_change=()).rows(),
        kiosko_dq.validate_referential_integrity(day, products).rows(),
    ]


@pytest.mark.parametrize(
    "read",
    [pd.read_csv, lambda path: pd.read_csv(path, index_col=0), pl.scan_csv],
    ids=["pandas", "indexed", "lazy"],
)
def test_any_frame_gives_the_same_results(read):
    assert call_every_function(*map(read, PATHS)) == call_every_function(*map(pl.read_csv, PATHS))


def test_what_only_pandas_can_hold_is_validated_as_text():
    day = pd.read_csv(S04).head(3).assign(quantity=[1, "two", None], unit_price=1.2)
    day["product_id"] = pd.Categorical(["P002"] * 3)
    day["month"] = pd.Categorical([pd.Period("2026-08")] * 3)
    day["order_ts"] = pd.Timestamp("2026-08-14 09:00+05:30")
    day[7] = 2**70
    result = kiosko_dq.check(pd.concat([day, day[[7]]], axis=1), as_of=NEXT_MORNING)
    assert result.accepted.select("month", "7", "7 (2)").rows() == [("2026-08", *[str(2**70)] * 2)]
    assert result.quarantined["quantity"].to_list() == ["two", ""]


def test_what_is_no_frame_raises_our_own_error():
    with pytest.raises(kiosko_dq.KioskoError, match="not a dict"):
        kiosko_dq.check({"order_id": ["A"]})


@pytest.mark.parametrize("arguments", [{"contract": {}}, {"reading": {}}, {"as_of": pd.NaT}])
def test_an_argument_of_the_wrong_kind_raises_our_own_error(arguments):
    with pytest.raises(kiosko_dq.KioskoError):
        kiosko_dq.check(S04, **arguments)


def test_the_means_of_a_pandas_groupby_serve_as_reference_prices():
    means = pd.read_csv(PATHS[1]).groupby("product_id")["unit_price"].mean()
    assert kiosko_dq.check_price_baseline(pd.read_csv(S04), means)["unit_price"].to_list() == [60]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("Reading", {"decimal": ","}, "decimal: this should be 'point' or 'comma'"),
        ("Reading", {"encoding": "latin-99"}, "encoding: use an encoding such as utf-8"),
        ("Reading", {"seperator": "tab"}, "seperator: .* Use one of: encoding, separator"),
        ("Approval", {"product": "A", "price": 2}, "a new price needs its first day"),
        ("Contract", {"name": "x", "columns": {"a": {"type": "money"}}}, "columns.a.type: this"),
    ],
)
def test_a_wrong_setting_raises_our_own_error(model, arguments, message):
    with pytest.raises(kiosko_dq.KioskoError, match=f"^{model}: {message}"):
        getattr(kiosko_dq, model)(**arguments)


def test_a_draft_from_a_frame_says_what_it_needs():
    with pytest.raises(kiosko_dq.KioskoError, match="profile_data"):
        kiosko_dq.draft_contract(pd.read_csv(S04), "mine")
