import polars as pl
import pytest

import kiosko_dq


def summarize_values(values, name="value"):
    return kiosko_dq.profile_data(pl.DataFrame({name: values})).columns[0]


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [(["5%", "12.5%"], 0.05, 0.125), (["$1,706", "$950"], 950, 1706), (["RM3.40"], 3.4, 3.4)],
)
def test_a_number_in_any_notation_has_a_range(values, low, high):
    assert (summarize_values(values).min, summarize_values(values).max) == (low, high)


def test_a_code_that_starts_like_a_currency_is_text():
    assert summarize_values(["RM12", "RM14"]).type == "text"


def test_a_stray_number_is_no_time():
    assert (
        summarize_values(["2026-08-14 09:00", "2026-08-14 10:00", "41034"], "sold_at").misfits == 1
    )
