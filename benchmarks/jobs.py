"""The commands that are timed, and the counts that each must print."""

import json
import os
import shutil
import sys
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from benchmarks.datasets import Dataset
from benchmarks.environments import get_peer_python, get_peer_release
from benchmarks.orders import ARRIVAL_TIME
from benchmarks.timing import Job

PRODUCT_COMMAND = Path(sys.executable).with_name("kiosko-dq")
HOME_VARIABLE = "KIOSKO_DQ_HOME"
# `check` exits 3 when it quarantines rows.
CHECK_EXIT_CODES = (0, 3)
VALIDATOR_PEERS = ("pandera", "pointblank", "dataframely", "soda")
MULTI_FILE_PEERS = ("pandera", "dataframely")
"""The peers whose scripts accept a directory of files."""
_PEER_SCRIPT_DIRECTORY = Path(__file__).with_name("peers")


def build_check_job(dataset: Dataset, *options: str | Path) -> Job:
    """Return a check that starts with no saved runs. Its outputs go in the scratch directory."""
    flags = [option for option in options if isinstance(option, str)]
    counts = dataset.expected_counts
    return Job(
        name=" ".join(["check", dataset.directory.name, *flags]),
        command=[*build_check_command(dataset, dataset.orders_path, days_ago=0), *options],
        read_counts=sum_scorecard_counts,
        expected_counts={name: count for name, count in counts.items() if name != "faulty"},
        environment={HOME_VARIABLE: str(dataset.home_directory)},
        prepare=partial(reset_directory, dataset.scratch_directory),
        exit_codes=CHECK_EXIT_CODES,
    )


def build_single_file_job(dataset: Dataset, path: Path, *options: str) -> Job:
    """Return a check of one of the files of `dataset`."""
    return replace(
        build_check_job(dataset),
        command=[*build_check_command(dataset, path, days_ago=0), *options],
        expected_counts={"rows": dataset.row_count // dataset.shape.file_count},
    )


def build_profile_job(dataset: Dataset) -> Job:
    def read_counts(output: str) -> dict[str, int]:
        profile = json.loads(output)
        missing_count = sum(column["missing"] for column in profile["columns"])
        return {"rows": profile["rows"], "missing": missing_count}

    return replace(
        build_check_job(dataset),
        name="profile",
        command=[PRODUCT_COMMAND, "profile", dataset.orders_path, "--json"],
        read_counts=read_counts,
        expected_counts={
            "rows": dataset.row_count,
            "missing": dataset.expected_counts["completeness.flagged"],
        },
    )


def build_peer_validator_job(peer: str, dataset: Dataset) -> Job:
    arguments: list[str | Path] = [
        dataset.orders_path,
        dataset.products_path,
        dataset.history_path,
        ARRIVAL_TIME.isoformat(),
        dataset.scratch_directory / "failing.csv",
    ]
    job = _build_peer_job(peer, arguments, dataset.expected_counts["faulty"])
    return replace(job, prepare=partial(reset_directory, dataset.scratch_directory))


def build_peer_profiler_job(dataset: Dataset) -> Job:
    return _build_peer_job("ydata", [dataset.orders_path], dataset.row_count)


def keep_saved_runs(job: Job) -> Job:
    """Return `job` without the step that empties its home directory."""
    return replace(job, prepare=None)


def use_home_copy(job: Job, template: Path) -> Job:
    """Return `job` so that each run starts from a new copy of the home directory `template`."""
    home = template.with_name(f"{template.name}-copy")

    def copy_home() -> None:
        shutil.rmtree(home, ignore_errors=True)
        # Hard links are enough, because the product replaces files and never edits them.
        shutil.copytree(template, home, copy_function=os.link)

    return replace(job, environment={HOME_VARIABLE: str(home)}, prepare=copy_home)


def use_empty_home(job: Job, home: Path) -> Job:
    """Return `job` so that each run starts with nothing in the directory `home`."""
    environment = {HOME_VARIABLE: str(home)}
    return replace(job, environment=environment, prepare=partial(reset_directory, home))


def reset_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)


def sum_scorecard_counts(output: str) -> dict[str, int]:
    """Sum the counts in the output of `check --json`, which has one JSON object for each file."""
    counts: Counter[str] = Counter()
    for scorecard in json.loads("[" + output.strip().replace("}\n{", "},{") + "]"):
        counts.update({name: scorecard[name] for name in ("rows", "accepted", "quarantined")})
        for dimension, score in scorecard["dimensions"].items():
            counts.update({f"{dimension}.{key}": score[key] for key in ("judged", "flagged")})
    return counts


def _build_peer_job(peer: str, arguments: list[str | Path], expected_row_count: int) -> Job:
    return Job(
        name=get_peer_release(peer),
        command=[get_peer_python(peer), _PEER_SCRIPT_DIRECTORY / f"run_{peer}.py", *arguments],
        read_counts=lambda output: {"rows": int(output.split()[-1])},
        expected_counts={"rows": expected_row_count},
    )


def build_check_command(dataset: Dataset, path: Path, days_ago: int) -> list[str | Path]:
    arrival_time = ARRIVAL_TIME - timedelta(days=days_ago)
    return [
        *(PRODUCT_COMMAND, "check", path),
        *("--reference", f"product_id={dataset.products_path}"),
        *("--history", dataset.history_path),
        *("--as-of", arrival_time.isoformat()),
        "--json",
    ]
