"""python -m benchmarks [CASE...]

The table of results goes to standard output, and progress to standard error.
"""

import argparse
import compileall
import os
import platform
import sys
from pathlib import Path

import psutil

from benchmarks.cases import CASES, Runner
from benchmarks.results import TABLE_HEADER, Result
from benchmarks.timing import GB, BenchmarkError


def main() -> int:
    """Return 1 if a count is wrong or a run does not finish. A missed target is only reported."""
    arguments = _parse_arguments()
    # The peers are installed with their bytecode, so the product gets its bytecode too.
    compileall.compile_dir(Path(__file__).parents[1] / "kiosko_dq", quiet=1)
    runner = Runner(scale=arguments.scale, round_count=arguments.rounds)
    table_rows = []
    exit_code = 0
    for case_name in arguments.cases or CASES:
        print(case_name, file=sys.stderr)
        try:
            results = list(CASES[case_name](runner))
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            results = [Result("not measured", None, str(error).splitlines()[0], is_met=False)]
            exit_code = 1
        table_rows += [result.to_table_row(case_name) for result in results]
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / GB:.0f} GB, Python {platform.python_version()}. "
        f"Medians of {runner.round_count}, at scale {runner.scale:g}.\n"
    )
    print(TABLE_HEADER, *table_rows, sep="\n")
    return exit_code


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each command")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count")
    arguments = parser.parse_args()
    if unknown_cases := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown_cases[0]}. Choose from: {', '.join(CASES)}")
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
