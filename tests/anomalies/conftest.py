import pytest

from tests.anomalies.trading_days import make_source_with_history


@pytest.fixture
def source():
    return make_source_with_history()
