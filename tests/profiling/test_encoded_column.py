import polars as pl
import pytest

from kiosko_dq.profiling.encoded_column import encode_values


@pytest.mark.parametrize(
    ("size", "distinct"), [(9, 4), (30_000, 7), (30_000, 29_000), (30_000,) * 2]
)
def test_values_are_numbered_in_order_of_first_appearance(size, distinct):
    cells = [str(number * 7_919 % size % distinct or "") or None for number in range(size)]
    values, codes = encode_values(pl.Series(cells))
    assert values.to_list() == list(dict.fromkeys(cells))
    assert values.gather(codes).to_list() == cells
