"""Fills a home directory with the days before a dataset's own, in one commit for each day."""

import io
import os
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.datasets import Dataset
from benchmarks.jobs import HOME_VARIABLE, build_check_command, sum_scorecard_counts
from benchmarks.timing import BenchmarkError
from kiosko_dq.cli.commands import cli


def save_previous_days(dataset: Dataset) -> None:
    """Run `check --save` for each day in this process, which spares a start-up for each."""
    os.environ[HOME_VARIABLE] = str(dataset.home_directory)
    for days_ago in range(dataset.shape.previous_day_count, 0, -1):
        path = dataset.write_previous_day(days_ago)
        _save_day(dataset, path, days_ago)
        print(f"  saved {path.name}", file=sys.stderr)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _save_day(dataset: Dataset, path: Path, days_ago: int) -> None:
    _, *arguments = map(str, build_check_command(dataset, path, days_ago))
    with redirect_stdout(io.StringIO()) as output:
        cli([*arguments, "--save"], standalone_mode=False)
    accepted_count = sum_scorecard_counts(output.getvalue()).get("accepted")
    if accepted_count != dataset.row_count:
        raise BenchmarkError(f"{path.name} has {accepted_count} rows, not {dataset.row_count}")
