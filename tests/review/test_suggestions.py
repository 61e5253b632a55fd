import polars as pl
import pytest

from kiosko_dq.review.suggestions import find_nearest_codes, suggest_patches
from tests.sales import make_kiosko_contract
from tests.services.review_shop import ReviewShop, make_timed_sale

KNOWN_CODES = pl.Series(["0041", "AB-12", "C.99", "P001", "P002", "TEA"])


@pytest.mark.parametrize(
    ("value", "expected_codes"),
    [
        ("41", ["0041"]),
        ("ab12", ["AB-12"]),
        ("PO01", ["P001"]),
        ("TAE", ["TEA"]),
        ("TEAS", ["TEA"]),
        ("P02", ["P002"]),
        ("P009", ["P001", "P002"]),
        ("P099", []),
        ("TE", []),
        ("(.*", []),
    ],
)
def test_nearest_codes_are_one_edit_away(value, expected_codes):
    assert find_nearest_codes(value, KNOWN_CODES) == expected_codes


def get_suggestions(shop, rows):
    result = shop.check("day.csv", [make_timed_sale("OK"), *rows]).result
    flagged = pl.concat(result.iter_flagged_rows(pl.lit(True)))
    comparison = result.validation.row_outcomes.comparison
    suggestions = suggest_patches(flagged, comparison.statistics.rule_set, comparison.price_book)
    return {
        flagged["order_id"][suggestion.row_index]: (suggestion.text, suggestion.reason)
        for suggestion in suggestions
    }


def test_value_is_suggested_only_where_one_is_likely(home):
    rows = [
        make_timed_sale("blank", unit_price=""),
        make_timed_sale("cents", unit_price="120"),
        make_timed_sale("by price", product_id="P009", unit_price="0.75"),
        make_timed_sale("no such price", product_id="P009", unit_price="0.80"),
        make_timed_sale("no product", product_id="", unit_price=""),
        make_timed_sale("quantity", quantity="-1"),
    ]
    assert get_suggestions(ReviewShop(home), rows) == {
        "blank": ("1.20", "the product's normal price"),
        "cents": ("1.20", "a slipped decimal point"),
        "by price": ("P003", "the nearest known code that sells at this price"),
    }


def test_a_product_with_two_usual_prices_has_no_normal_one(home):
    shop = ReviewShop(home, make_kiosko_contract(prices={}))
    shop.save(
        "13.csv",
        [make_timed_sale(f"A{n}", 13, unit_price=("1.20", "2.95")[n % 2]) for n in range(4)],
    )
    rows = [make_timed_sale("blank", unit_price=""), make_timed_sale("slipped", unit_price="12.00")]
    assert get_suggestions(shop, rows) == {"slipped": ("1.20", "a slipped decimal point")}
