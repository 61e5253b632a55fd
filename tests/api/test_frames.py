import polars as pl
import pytest
from pandera.errors import SchemaError

import kiosko_dq
from tests.sales import get_dimension_counts, make_sale


def make_price_frame(*prices, product="P002"):
    return pl.DataFrame({"product_id": product, "unit_price": pl.Series(prices, dtype=pl.Float64)})


@pytest.mark.parametrize(
    ("price", "reference", "flagged"),
    [
        pytest.param(1.80, 1.2, 0, id="at-the-tolerance"),
        pytest.param(1.81, 1.2, 1, id="a-cent-over"),
        pytest.param(0.60, 1.2, 0, id="at-the-tolerance-below"),
        pytest.param(0.59, 1.2, 1, id="a-cent-under"),
        pytest.param(None, 1.2, 0, id="missing"),
        pytest.param(float("nan"), 1.2, 0, id="not-a-number"),
        pytest.param(float("inf"), 1.2, 0, id="infinite"),
        pytest.param(5.0, 0, 0, id="zero-reference"),
        pytest.param(5.0, None, 0, id="no-reference"),
    ],
)
def test_only_a_deviation_above_the_tolerance_is_flagged(price, reference, flagged):
    assert (
        kiosko_dq.check_price_baseline(make_price_frame(price), {"P002": reference}).height
        == flagged
    )


def test_a_mean_has_no_noise_and_no_invalid_price():
    history = make_price_frame(*[0.55] * 1000, float("nan"), float("inf"), -1, None)
    assert kiosko_dq.build_reference_prices(history) == {"P002": 0.55}


def test_products_keep_their_type():
    references = kiosko_dq.build_reference_prices(make_price_frame(2.0, product=7))
    assert references == {7: 2.0}
    assert kiosko_dq.check_price_baseline(make_price_frame(9.0, product=7), references).height == 1


def test_a_price_that_history_charged_is_normal_unless_it_is_ten_times_the_median():
    baseline = kiosko_dq.build_baseline(make_price_frame(*[1.2] * 50, 3.0, 11.99, 12.0, 0.12))
    flagged = kiosko_dq.check_price_baseline(
        make_price_frame(3.0, 3.01, 11.99, 12.0, 0.12), baseline
    )
    assert flagged["unit_price"].to_list() == [3.01, 12.0, 0.12]
    assert baseline.suspicious_prices["price"].to_list() == [0.12, 12.0]


def test_only_key_conflicts_are_returned():
    frame = pl.DataFrame(
        {
            "order_id": ["A", "A", "B", "B", "B", "C", "C", None, None],
            "unit_price": ["1.2", "1.20", "1", "2", "2", "abc", "3", "4", "5"],
            "order_ts": list("123456789"),
        }
    )
    assert kiosko_dq.check_retransmission_consistency(frame).to_dicts() == [
        {"order_id": "B", "unit_price_nunique": 2, "occurrences": 3}
    ]


def test_a_missing_value_is_no_orphan():
    frame = pl.DataFrame({"product_id": ["007", "7", None, " "]})
    reference = pl.DataFrame({"product_id": ["007", None]})
    assert kiosko_dq.validate_referential_integrity(frame, reference).rows() == [("7",)]


@pytest.mark.parametrize(
    ("sold", "listed", "kind", "orphans"),
    [
        (["17850.0", "1.50", "100"], ["17850", "1.5", "1"], "text", 1),
        (["17850", "1.5"], ["17850.00", "1.50"], "text", 0),
        (["0041", "41", "7"], ["41", "007"], "text", 2),
        (["1.50", "2.25", "3.1"], ["1,5", "2,25"], "number", 1),
    ],
)
def test_the_profile_the_check_and_the_function_find_the_same_orphans(sold, listed, kind, orphans):
    name = "code" if kind == "text" else "size"
    frame, reference = (pl.DataFrame({name: value}) for value in (sold, listed))
    contract = kiosko_dq.Contract(name="sizes", columns={name: {"type": kind}})
    typed = frame.cast(pl.Float64) if kind == "number" else frame
    assert [
        kiosko_dq.profile_data(frame, references={name: reference}).orphans[0].rows,
        kiosko_dq.check(frame, contract, references={name: reference}).quarantined.height,
        kiosko_dq.validate_referential_integrity(typed, reference, on=name).height,
    ] == [orphans] * 3


@pytest.mark.parametrize(
    ("cells", "conflict_count"),
    [(["abc", "1.20"], 0), (["abc", "xyz", "1.20"], 0), (["1", "2"], 1)],
)
def test_the_check_and_the_function_find_the_same_key_conflicts(cells, conflict_count):
    frame = pl.DataFrame([make_sale("A", unit_price=value) for value in cells])
    assert get_dimension_counts(kiosko_dq.check(frame, "kiosko"), "consistency")[
        0
    ] == conflict_count * len(cells)
    assert kiosko_dq.check_retransmission_consistency(frame).height == conflict_count


def test_a_missing_column_is_named():
    with pytest.raises(kiosko_dq.KioskoError, match="no column unit_price"):
        kiosko_dq.build_reference_prices(pl.DataFrame({"product_id": ["P1"]}))


def test_an_id_that_became_a_float_is_the_same_product():
    assert kiosko_dq.check_price_baseline(make_price_frame(60, product=1.0), {1: 1.2}).height == 1


def test_the_pandera_schema_checks_the_values_of_a_lazy_frame():
    schema = kiosko_dq.contract_to_pandera_schema(kiosko_dq.load_contract())
    assert schema.validate(pl.LazyFrame([make_sale("A", quantity=1)])).collect().height == 1
    with pytest.raises(SchemaError, match="quantity"):
        schema.validate(pl.LazyFrame([make_sale("A", quantity=-1)]))
