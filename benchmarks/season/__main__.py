"""`python -m benchmarks.season DIRECTORY` prints the results for a directory of daily CSV files."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.season.replay import DRAFT_DAY_COUNT, SeasonReplay
from benchmarks.season.shops import SHOPS, write_daily_files


def get_file_day(path: Path) -> str:
    """Return the ISO date with which the file's name starts."""
    return path.name[: len("YYYY-MM-DD")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.season")
    parser.add_argument("directory", help=f"files named by their day; or {' or '.join(SHOPS)}")
    parser.add_argument("--first", help="the first day to score, such as 2011-03-01")
    parser.add_argument("--last", default="9999-12-31", help="the last day to score")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        home = Path(temporary_directory, "home")
        os.environ["KIOSKO_DQ_HOME"] = str(home)
        input_directory = Path(options.directory)
        if options.directory in SHOPS:
            input_directory = Path(temporary_directory, "days")
            write_daily_files(options.directory, input_directory)
        day_paths = sorted(input_directory.glob("*.csv*"))
        first_day = options.first or get_file_day(day_paths[len(day_paths) // 4])
        replay = SeasonReplay.from_first_days(day_paths, home)
        for path in day_paths[DRAFT_DAY_COUNT:]:
            if get_file_day(path) <= options.last:
                replay.replay_day(path, is_scored=get_file_day(path) >= first_day)
    print("| Measure | Result |\n|---|--:|")
    for label, result in replay.format_results().items():
        print(f"| {label} | {result} |")


if __name__ == "__main__":
    main()
