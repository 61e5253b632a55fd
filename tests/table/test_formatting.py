import numpy as np

from kiosko_dq.table.formatting import format_money


def test_a_numpy_figure_is_money_too():
    assert format_money(np.float64(-1234.5), "GBP") == "-£1,234.50"
