import polars as pl
import pytest

from kiosko_dq.reports.row_listing import RowListing


@pytest.mark.parametrize(("note", "first_column"), [("short", "note"), ("long " * 20, "Price")])
def test_marked_cell_comes_first_where_it_could_be_off_screen(note, first_column):
    listing = RowListing.from_rows(pl.DataFrame({"note": [note], "Price": ["60"]}), {}, [["price"]])
    assert listing.columns[0] == first_column
    assert dict(zip(listing.columns, listing.lines[0].cells, strict=True))["Price"] == ("60", True)
