"""Daily files that are saved in one command get the results that they get one command at a time."""

import random
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kiosko_dq.contract.serialization import to_yaml
from kiosko_dq.rules.scorecard import CAUSE_PREFIX
from kiosko_dq.services import batch_scheduler
from kiosko_dq.services.ingestion import OWN_HISTORY_NOTE
from kiosko_dq.storage.contract_file import ContractFile
from kiosko_dq.storage.run import RunTable
from tests.deduplication.sales import PRICES, make_contract
from tests.services.shop import Shop

CONTRACT_TEXT = to_yaml(make_contract("key"))
FIRST_DAY = date(2026, 3, 2)
DAY_COUNT = 10


def generate_day(day_index, stores=("North", "Airport"), row_count=60):
    """Return a day's sales. The airport charges 40% more, and a cake is new on the third day."""
    generator = random.Random(f"{day_index}{stores}")
    opening = datetime.fromordinal(FIRST_DAY.toordinal() + day_index) + timedelta(hours=8)
    prices = PRICES | ({"cake": "3.00"} if day_index >= 2 else {})
    rows = []
    for store in stores:
        for offset in sorted(generator.sample(range(10 * 3_600), row_count)):
            product = generator.choice(list(prices))
            factor = (1.4 if store == "Airport" else 1) * generator.choice([1, 1, 1, 1.2])
            row = {
                "id": f"{store}-{day_index}-{offset}",
                "store": store,
                "product": product,
                "quantity": generator.randint(1, 3),
                "price": round(float(prices[product]) * factor, 2),
                "time": str(opening + timedelta(seconds=offset)),
            }
            rows.append(row)
    return rows


def generate_eventful_days():
    days = [generate_day(index) for index in range(DAY_COUNT)]
    for index in (1, 3, 4):
        days[index][0] |= {"product": "bar", "price": 3.9}
    days[4][1] |= {"product": "cake", "price": 300.0}
    days[5][2] |= {"product": "yacht", "price": 90_000.0}
    days[6] = generate_day(6, ["North"])
    days[7] = generate_day(7, row_count=8)
    days[8] = generate_day(8, row_count=9)
    days[9][3] |= {"quantity": 500}
    return days


@pytest.fixture
def series_lengths(monkeypatch):
    """The number of deliveries that each pass over a day series has validated."""
    lengths = []
    validate_day_series = batch_scheduler.validate_day_series

    def record_length(*arguments):
        validation, valid_count = validate_day_series(*arguments)
        lengths.append(valid_count)
        return validation, valid_count

    monkeypatch.setattr(batch_scheduler, "validate_day_series", record_length)
    return lengths


def write_days(directory, days, prefix="day"):
    paths = [directory / f"{prefix}{index:02}.csv" for index in range(len(days))]
    for path, rows in zip(paths, days, strict=True):
        pl.DataFrame(rows).write_csv(path)
    return paths


def save_both_ways(directory, paths, settings="", saved_paths=()):
    """Assert that one command and many save the same runs, and return the runs' summaries."""
    contract_file = ContractFile(CONTRACT_TEXT + settings, (directory,))
    together = Shop(directory / "together", directory, contract_file)
    apart = Shop(directory / "apart", directory, contract_file)
    if saved_paths:
        together.check_all(*saved_paths, save=True)
        apart.check_all(*saved_paths, save=True)
    results = together.check_all(*paths, save=True)
    runs = [together.snapshot.open_run(result.run_ids[0]) for result in results]
    for path, run in zip(paths, runs, strict=True):
        (run_id,) = apart.save(path).run_ids
        assert_runs_equal(run, apart.snapshot.open_run(run_id))
    return [run.summary for run in runs]


def assert_runs_equal(run, expected_run):
    assert run.summary == expected_run.summary
    for table in (RunTable.ACCEPTED, RunTable.PRICES):
        assert_frame_equal(
            run.read_table(table), expected_run.read_table(table), check_row_order=False
        )
    columns = ["dq_line", "dq_rules", "dq_held", "dq_reference", "dq_money"]
    assert_frame_equal(
        run.read_table(RunTable.FLAGGED)[columns],
        expected_run.read_table(RunTable.FLAGGED)[columns],
    )
    assert_frame_equal(
        drop_unused_causes(run.counts),
        drop_unused_causes(expected_run.counts),
        check_column_order=False,
    )


def drop_unused_causes(counts):
    """A batch has a column for each cause in any of its files."""
    causes = [name for name in counts.columns if name.startswith(CAUSE_PREFIX)]
    return counts.drop(name for name in causes if not counts[name].sum())


def list_rules(summary):
    return {finding["rule"] for finding in summary["findings"]}


@pytest.mark.parametrize(
    ("action", "flagged_days"), [("warn", [1, 4, 5]), ("quarantine", [1, 3, 4, 5])]
)
def test_a_day_learns_prices_from_the_previous_days(tmp_path, series_lengths, action, flagged_days):
    paths = write_days(tmp_path, generate_eventful_days())
    summaries = save_both_ways(tmp_path, paths, f"actions: {{price: {action}}}")
    assert series_lengths[0] >= 4
    rules = [list_rules(summary) for summary in summaries]
    assert [index for index in range(DAY_COUNT) if "price" in rules[index]] == flagged_days
    assert "missing_store" in rules[6]
    assert "volume" in rules[7] & rules[8]


def test_a_store_with_only_quarantined_rows_is_not_missing(tmp_path):
    days = [generate_day(index) for index in range(5)]
    days[4] = [row | {"quantity": 0} if row["store"] == "North" else row for row in days[4]]
    last_summary = save_both_ways(tmp_path, write_days(tmp_path, days))[-1]
    assert list_rules(last_summary) == {"range"}


def test_a_day_with_the_sales_of_the_day_before_is_a_copied_day(tmp_path, series_lengths):
    days = [generate_day(index) for index in range(7)]
    days[6] = [
        row | {"id": f"new-{row['id']}", "time": days[6][0]["time"][:10] + row["time"][10:]}
        for row in days[5][:60]
    ] + days[6][60:]
    summaries = save_both_ways(tmp_path, write_days(tmp_path, days))
    assert series_lengths == [7]
    assert "copied_day" in list_rules(summaries[6])


def test_a_history_file_is_excluded_from_the_baseline_that_validates_it(tmp_path, series_lengths):
    days = [generate_day(index) for index in range(5)]
    days[1][0] |= {"product": "bar", "price": 3.9}
    paths = write_days(tmp_path, days)
    history = [path.name for path in paths[:4]]
    summaries = save_both_ways(tmp_path, paths, f"prices: {{history: {history}}}")
    assert series_lengths == [5]
    assert [summary["quarantined"] for summary in summaries] == [0, 1, 0, 0, 0]
    assert [OWN_HISTORY_NOTE in summary["notes"] for summary in summaries] == [True] * 4 + [False]


def test_saved_stores_are_in_the_history_of_a_day_series(tmp_path, series_lengths):
    saved_days = [generate_day(index, ["North", "South"], 40) for index in range(DAY_COUNT)]
    days = [generate_day(index, ["Airport"]) for index in range(DAY_COUNT)]
    saved_paths = write_days(tmp_path, saved_days, "saved")
    save_both_ways(tmp_path, write_days(tmp_path, days), saved_paths=saved_paths)
    assert series_lengths == [DAY_COUNT] * 3


def test_a_blocked_day_is_no_part_of_the_history(tmp_path, series_lengths):
    days = [generate_day(index) for index in range(5)]
    days[1] = [row | {"quantity": 0} for row in days[1][1:]]
    days[1].append(generate_day(1)[0] | {"product": "soup", "price": 2.0})
    days[2][0] |= {"product": "soup", "price": 6.0}
    summaries = save_both_ways(tmp_path, write_days(tmp_path, days), "max_quarantined: 0.5")
    assert series_lengths == [2, 2]
    assert [bool(summary["blocked"]) for summary in summaries] == [False, True, False, False, False]
    assert summaries[2]["quarantined"] == 0


@pytest.mark.parametrize("is_original_saved", [False, True])
def test_a_repeated_key_is_found_in_a_series(tmp_path, is_original_saved):
    days = [generate_day(index) for index in range(5)]
    days[3][0]["id"] = days[0][0]["id"]
    paths = write_days(tmp_path, days)
    saved_count = 1 if is_original_saved else 0
    summaries = save_both_ways(tmp_path, paths[saved_count:], saved_paths=paths[:saved_count])
    assert "collision" in list_rules(summaries[-2])


def test_a_day_under_a_shifted_clock_is_compared_with_its_original(tmp_path):
    original = [row for row in generate_day(1, row_count=120) if row["time"][11:] >= "13"]
    shifted = [
        row
        | {
            "id": f"new-{row['id']}",
            "time": str(datetime.fromisoformat(row["time"]) + timedelta(hours=11)),
        }
        for row in original
    ]
    paths = write_days(tmp_path, [generate_day(0), original, shifted[1:]])
    assert save_both_ways(tmp_path, paths)[2]["accepted"] == 0


def test_only_the_first_file_without_a_final_newline_may_be_cut_off(tmp_path):
    paths = write_days(tmp_path, [generate_day(index) for index in range(5)])
    for path in paths[3:]:
        path.write_text(path.read_text().rstrip())
    summaries = save_both_ways(tmp_path, paths)
    assert ["cut_off" in list_rules(summary) for summary in summaries[2:]] == [False, True, False]
