import sys
from dataclasses import replace

import pytest

from benchmarks import jobs
from benchmarks.backfill import Backfill
from benchmarks.datasets import Dataset
from benchmarks.saved_days import save_previous_days
from benchmarks.season.replay import DRAFT_DAY_COUNT, SeasonReplay
from benchmarks.season.shops import write_daily_files
from benchmarks.shapes import SHAPES
from benchmarks.timing import BenchmarkError, Job, run_job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="peak memory needs os.wait4")
ROW_COUNT = 6_000


@pytest.mark.parametrize("name", [name for name in SHAPES if name not in ("night", "year")])
def test_product_finds_exactly_the_planted_faults(name, tmp_path, monkeypatch):
    shape = SHAPES[name].fit_to_rows(ROW_COUNT)
    shape = replace(shape, previous_day_count=min(shape.previous_day_count, 2))
    dataset = Dataset(shape, ROW_COUNT, tmp_path / name)
    dataset.generate()
    monkeypatch.setenv(jobs.HOME_VARIABLE, str(dataset.home_directory))
    save_previous_days(dataset)
    # A job raises unless every count is the expected one.
    run_job(jobs.keep_saved_runs(jobs.build_check_job(dataset)))


@pytest.mark.parametrize("is_month_to_date", [False, True])
def test_backfill_decision_releases_exactly_the_outliers(tmp_path, is_month_to_date):
    backfill = Backfill(tmp_path, file_count=3, rows_per_day=20, is_month_to_date=is_month_to_date)
    backfill.generate()
    run_job(backfill.build_check_job())
    decision_job = backfill.build_decision_job()
    assert decision_job.expected_counts == {"accepted": 60}
    run_job(decision_job)


def test_wrong_count_is_never_timed():
    command = [sys.executable, "-c", "print(1)"]
    job = Job("print", command, lambda output: {"rows": int(output)}, {"rows": 2})
    with pytest.raises(BenchmarkError, match="rows 1, not 2"):
        run_job(job)


def test_process_is_killed_at_its_memory_limit():
    command = [sys.executable, "-c", "import time; time.sleep(60)"]
    with pytest.raises(BenchmarkError, match="exceeded"):
        run_job(Job("sleep", command, lambda _: {}, {}, memory_limit=1_000_000))


def test_a_season_counts_what_it_plants(tmp_path, home):
    write_daily_files("bakery", tmp_path / "days", day_count=DRAFT_DAY_COUNT + 7)
    *days, last = sorted((tmp_path / "days").iterdir())
    season = SeasonReplay.from_first_days(days, home)
    for day in days[DRAFT_DAY_COUNT:]:
        season.replay_day(day, is_scored=False)
    season.replay_day(last, is_scored=True)
    counts = season.counts
    assert counts["prices"] == len(last.read_text().splitlines()) - 1
    assert (counts["days"], counts["quiet"], counts["flagged"]) == (1, 1, 0)
    assert counts["caught ×100"] == counts["planted ×100"] > 0
