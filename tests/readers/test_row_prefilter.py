"""The filter on first bytes drops no row that the comparison of whole cells would find."""

import pyarrow as pa
import pytest

from kiosko_dq.readers.row_prefilter import find_blank_and_header_rows

NAMES = ("Order id", "Élan", "2026")
ROWS = [
    ("A1", "x", "1"),
    ("ORDER_ID", "e\u0301lan", "2026"),
    ("", "", ""),
    ("\ufefforder id", " ÉLAN", "-2026"),
    ("order", "Élan", "2026"),
    (" ", "\xa0", "\t"),
    ("Order id", "", "2"),
    ("2026", "", "order.id"),
]


@pytest.mark.parametrize(
    "data_type", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
@pytest.mark.parametrize("start", [0, 1])
def test_blank_rows_and_rows_of_names_are_found_in_any_spelling(data_type, start):
    columns = [pa.array(cells, data_type)[start:] for cells in zip(*ROWS, strict=True)]
    blank, header_like = (list(rows + start) for rows in find_blank_and_header_rows(columns, NAMES))
    assert (blank, header_like) == ([2, 5], [1, 3, 7])


def test_an_empty_column_has_no_candidates():
    assert [
        list(rows) for rows in find_blank_and_header_rows([pa.array([], pa.string())], ("id",))
    ] == [[], []]
