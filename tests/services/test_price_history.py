"""Which saved runs a baseline learns from."""

import pytest

from kiosko_dq.services.commits import complete_transaction
from kiosko_dq.services.revalidation import revalidate_runs
from kiosko_dq.services.review_queue import ReviewQueue
from kiosko_dq.storage.run_store import RunStore
from tests.sales import KIOSKO_DIRECTORY, make_sale, make_sales
from tests.services.shop import PRICES_WARN, make_contract_file


def make_high_sale(order, day, **cells):
    return [
        make_sale(order, **{"unit_price": "2.40", "order_ts": f"2026-08-{day} 09:00:00", **cells})
    ]


def is_flagged(shop, day):
    return (
        shop.check("probe.csv", make_high_sale("Z", day)).summary["dimensions"]["accuracy"][
            "flagged"
        ]
        == 1
    )


@pytest.fixture(autouse=True)
def _set_prices_to_warn(shop):
    shop.contract_file = make_contract_file(PRICES_WARN)


def test_only_earlier_days_join_the_baseline(shop):
    shop.save("14.csv", make_high_sale("A", 14))
    assert [is_flagged(shop, day) for day in (13, 14, 15)] == [True, True, False]


def test_unsaved_file_does_not_join_the_baseline(shop):
    shop.check("14.csv", make_high_sale("A", 14))
    assert is_flagged(shop, 15)


def test_quarantined_row_does_not_join_the_baseline(shop):
    shop.save("14.csv", make_sales(1) + make_high_sale("B", 14, quantity="0"))
    assert is_flagged(shop, 15)


def test_withdrawn_run_leaves_the_baseline(shop):
    (run,) = shop.save("14.csv", make_high_sale("A", 14)).run_ids
    assert not is_flagged(shop, 15)
    shop.delete(run)
    assert is_flagged(shop, 15)


@pytest.mark.parametrize("withdrawal", ["deleted", "replaced"])
def test_next_day_flags_a_price_whose_first_run_is_withdrawn(shop, withdrawal):
    (first,), *_ = [
        shop.save(f"{day}.csv", make_high_sale(f"A{day}", day)).run_ids for day in (14, 15, 16)
    ]
    if withdrawal == "deleted":
        shop.delete(first)
    else:
        shop.save("again.csv", make_high_sale("A14", 14, unit_price="1.20"), replace_run_id=first)
    flagged = shop.saved_source.counts.filter(accuracy_flagged=1)["file"]
    assert flagged.to_list() == ["15.csv"]
    assert [
        (item.kind, item.lines) for item in ReviewQueue(shop.saved_source).open_items if item.price
    ] == [("price", 2)]


@pytest.mark.parametrize("save", [True, False])
def test_days_in_one_directory_build_on_the_earlier_days(shop, save):
    for day in (14, 15, 16):
        shop.check(f"days/{day}.csv", make_high_sale(f"A{day}", day))
    check_results = shop.check_all("days", save=save)
    assert [
        check_result.summary["dimensions"]["accuracy"]["flagged"] for check_result in check_results
    ] == [1, 0, 0]


def test_revalidated_history_file_keeps_the_source_rules(shop):
    shop.save("14.csv", make_high_sale("A", 14))
    (run,) = shop.save(KIOSKO_DIRECTORY / "canonical_week.csv").run_ids
    with RunStore(shop.home).begin_transaction() as transaction:
        revalidate_runs(transaction, [run])
        complete_transaction(transaction, "kiosko", action="check", text="Revalidated a run")
    assert shop.saved_source.counts["rules"].n_unique() == 1
