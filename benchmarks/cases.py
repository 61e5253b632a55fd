"""The benchmark cases. The processes behind each ratio are timed in one interleaved run."""

import multiprocessing
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import WORK_DIRECTORY, jobs
from benchmarks.backfill import Backfill
from benchmarks.datasets import Dataset
from benchmarks.jobs import build_check_job
from benchmarks.results import Result
from benchmarks.shapes import SHAPES
from benchmarks.timing import GB, Job, Timing, run_interleaved
lazy from benchmarks.browser import compare_saved_homes, compare_uploads
lazy from benchmarks.saved_days import save_previous_days

MILLION = 1_000_000
# Below this size, a file is too short to hold one of each planted fault.
_MIN_ROW_COUNT = 2_000
_BACKFILL_ROWS_PER_DAY = 200
_DATA_LIBRARIES = {"polars", "pyarrow", "numpy", "pandas", "duckdb", "pandera"}


@dataclass(frozen=True)
class Runner:
    """Generates inputs and times jobs, with the command line's `--scale` and `--rounds`."""

    scale: float
    round_count: int

    def generate_dataset(self, shape_name: str, unscaled_row_count: int) -> Dataset:
        row_count = max(_MIN_ROW_COUNT, round(unscaled_row_count * self.scale))
        directory = WORK_DIRECTORY / "data" / f"{shape_name}-{row_count}"
        dataset = Dataset(SHAPES[shape_name].fit_to_rows(row_count), row_count, directory)
        _run_in_subprocess(dataset.generate)
        return dataset

    def generate_backfill(self, file_count: int, *, is_month_to_date: bool = False) -> Backfill:
        rows_per_day = max(_BACKFILL_ROWS_PER_DAY, round(_BACKFILL_ROWS_PER_DAY * self.scale))
        directory = WORK_DIRECTORY / "data" / "backfill"
        backfill = Backfill(directory, file_count, rows_per_day, is_month_to_date=is_month_to_date)
        _run_in_subprocess(backfill.generate)
        return backfill

    def time_jobs(self, *timed_jobs: Job) -> list[Timing]:
        return run_interleaved(list(timed_jobs), self.round_count)


def measure_against_peers(
    runner: Runner,
    *,
    shape_name: str,
    row_count: int,
    min_speedup: float,
    max_memory_ratio: float | None = None,
) -> Iterator[Result]:
    dataset = runner.generate_dataset(shape_name, row_count)
    peers = jobs.MULTI_FILE_PEERS if dataset.shape.file_count > 1 else jobs.VALIDATOR_PEERS
    peer_jobs = [jobs.build_peer_validator_job(peer, dataset) for peer in peers]
    product, *peer_timings = runner.time_jobs(build_check_job(dataset), *peer_jobs)
    peer_timings.sort(key=lambda timing: timing.seconds)
    speedup = peer_timings[0].seconds / product.seconds
    measurements = "; ".join(map(str, [product, *peer_timings]))
    yield Result("speed / fastest peer's", speedup, measurements, at_least=min_speedup)
    if max_memory_ratio:
        leanest = min(peer_timings, key=lambda timing: timing.peak_memory)
        ratio = product.peak_memory / leanest.peak_memory
        yield Result("memory / leanest peer's", ratio, leanest.job_name, at_most=max_memory_ratio)


def measure_help_imports(_: Runner) -> Iterator[Result]:
    process = subprocess.run(
        [jobs.PRODUCT_COMMAND, "--help"],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    data_libraries = sorted(modules & _DATA_LIBRARIES)
    measurements = ", ".join(data_libraries) or f"{len(modules)} modules traced"
    yield Result("`--help` imports no data library", None, measurements, is_met=not data_libraries)


def measure_file_shape(runner: Runner, *, shape_name: str) -> Iterator[Result]:
    shaped, plain = runner.time_jobs(
        build_check_job(runner.generate_dataset(shape_name, 10 * MILLION)),
        build_check_job(runner.generate_dataset("plain", 10 * MILLION)),
    )
    yield _compare_times("time / plain file's", shaped, plain, at_most=2)


def measure_outputs(runner: Runner) -> Iterator[Result]:
    dataset = runner.generate_dataset("plain", 10 * MILLION)
    output_directory = dataset.scratch_directory / "out"
    plain, *timings = runner.time_jobs(
        build_check_job(dataset),
        build_check_job(dataset, "--out", output_directory),
        build_check_job(dataset, "--save"),
        build_check_job(dataset, "--out", output_directory, "--save"),
    )
    for options, timing in zip(("`--out`", "`--save`", "both"), timings, strict=True):
        yield _compare_times(f"time with {options} / plain check's", timing, plain, at_most=2)


def measure_profile(runner: Runner) -> Iterator[Result]:
    dataset = runner.generate_dataset("plain", MILLION)
    product, peer = runner.time_jobs(
        jobs.build_profile_job(dataset), jobs.build_peer_profiler_job(dataset)
    )
    speedup = peer.seconds / product.seconds
    yield Result("speed / peer's", speedup, f"{product}; {peer}", at_least=10)


def measure_hundred_million_rows(runner: Runner) -> Iterator[Result]:
    large_job = build_check_job(runner.generate_dataset("plain", 100 * MILLION))
    small_job = build_check_job(runner.generate_dataset("plain", 10 * MILLION))
    large, small = runner.time_jobs(replace(large_job, memory_limit=4 * GB), small_job)
    yield _compare_times("time under a 4 GB limit / a tenth of the rows'", large, small, at_most=12)


def measure_nightly_save(runner: Runner) -> Iterator[Result]:
    dataset = runner.generate_dataset("nights", MILLION)
    _save_previous_days(dataset)
    plain_dataset = runner.generate_dataset("night", MILLION)
    save_job = build_check_job(dataset, "--save")
    with_history, without_history, plain = runner.time_jobs(
        jobs.use_home_copy(save_job, dataset.home_directory),
        build_check_job(plain_dataset, "--save"),
        build_check_job(plain_dataset),
    )
    shutil.rmtree(dataset.scratch_directory)
    for situation, timing in (("first night", without_history), ("31st night", with_history)):
        description = f"time to save the {situation} / plain check's"
        yield _compare_times(description, timing, plain, at_most=2)


def measure_year_of_runs(runner: Runner) -> Iterator[Result]:
    dataset = runner.generate_dataset("year", 5_000)
    _save_previous_days(dataset)
    path = next(dataset.orders_path.iterdir())
    for action, options in (("check", ()), ("save", ("--save",))):
        job = jobs.build_single_file_job(dataset, path, *options)
        with_history, without_history = runner.time_jobs(
            jobs.use_home_copy(job, dataset.home_directory),
            jobs.use_empty_home(job, dataset.scratch_directory / "empty"),
        )
        description = f"time to {action} a file, against a year / an empty home"
        yield _compare_times(description, with_history, without_history, at_most=1.5)
    yield from compare_saved_homes(dataset.home_directory, runner.round_count)


def measure_backfill(runner: Runner) -> Iterator[Result]:
    backfill = runner.generate_backfill(90)
    save, plain = runner.time_jobs(backfill.build_save_job(), backfill.build_check_job())
    yield _compare_times("time to save 90 daily files / check of one", save, plain, at_most=4)


def measure_price_decision(runner: Runner) -> Iterator[Result]:
    backfill = runner.generate_backfill(90)
    decision, plain = runner.time_jobs(backfill.build_decision_job(), backfill.build_check_job())
    description = "time to decide a price in 90 daily files / check of one"
    yield _compare_times(description, decision, plain, at_most=4)


def measure_month_to_date_decision(runner: Runner) -> Iterator[Result]:
    backfill = runner.generate_backfill(15, is_month_to_date=True)
    decision, plain = runner.time_jobs(backfill.build_decision_job(), backfill.build_check_job())
    description = "time to decide one sale in 15 month-to-date files / check of the last"
    yield _compare_times(description, decision, plain, at_most=2)


def measure_look_back(runner: Runner, *, row_count: int) -> Iterator[Result]:
    dataset = runner.generate_dataset("look-back", row_count)
    _save_previous_days(dataset)
    with_history, plain = runner.time_jobs(
        jobs.keep_saved_runs(build_check_job(dataset)),
        build_check_job(runner.generate_dataset("plain", row_count)),
    )
    shutil.rmtree(dataset.scratch_directory)
    description = "time against 30 saved days / plain check's"
    yield _compare_times(description, with_history, plain, at_most=2)


def measure_scaling(runner: Runner, *, shape_name: str, row_count: int) -> Iterator[Result]:
    full, quarter, plain = runner.time_jobs(
        build_check_job(runner.generate_dataset(shape_name, row_count)),
        build_check_job(runner.generate_dataset(shape_name, row_count // 4)),
        build_check_job(runner.generate_dataset("plain", row_count)),
    )
    yield _compare_times("time / plain file's", full, plain)
    yield _compare_times("time / a quarter of the rows' (quadratic would near 16×)", full, quarter)


def measure_browser(runner: Runner) -> Iterator[Result]:
    datasets = [runner.generate_dataset("plain", size) for size in (MILLION, 10 * MILLION)]
    yield from compare_uploads(datasets, runner.round_count)


def _run_in_subprocess[T](function: Callable[[], T]) -> T:
    """A child's peak memory starts from its parent's, so this process has to stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def _compare_times(
    description: str, timing: Timing, baseline: Timing, *, at_most: float | None = None
) -> Result:
    return Result(description, timing.seconds / baseline.seconds, f"{timing}; {baseline}", at_most)


def _save_previous_days(dataset: Dataset) -> None:
    """Save them anew each time, because the stored format is part of what is measured."""
    shutil.rmtree(dataset.scratch_directory, ignore_errors=True)
    _run_in_subprocess(partial(save_previous_days, dataset))


CASES: dict[str, Callable[[Runner], Iterator[Result]]] = {
    "10m": partial(
        measure_against_peers,
        shape_name="plain",
        row_count=10 * MILLION,
        min_speedup=2,
        max_memory_ratio=0.5,
    ),
    "1m": partial(measure_against_peers, shape_name="plain", row_count=MILLION, min_speedup=1),
    "night": partial(measure_against_peers, shape_name="night", row_count=MILLION, min_speedup=2.5),
    "nights": measure_nightly_save,
    "year": measure_year_of_runs,
    "backfill": measure_backfill,
    "decision": measure_price_decision,
    "month-to-date": measure_month_to_date_decision,
    "help": measure_help_imports,
    "quoted": partial(measure_file_shape, shape_name="quoted"),
    "european": partial(measure_file_shape, shape_name="european"),
    "faulty": partial(measure_file_shape, shape_name="faulty"),
    "ragged": partial(measure_file_shape, shape_name="ragged"),
    "outputs": measure_outputs,
    "profile": measure_profile,
    "100m": measure_hundred_million_rows,
    "look-back": partial(measure_look_back, row_count=MILLION),
    "look-back-10m": partial(measure_look_back, row_count=10 * MILLION),
    "wide": partial(measure_scaling, shape_name="wide", row_count=MILLION),
    "products": partial(measure_scaling, shape_name="products", row_count=2 * MILLION),
    "milliseconds": partial(measure_scaling, shape_name="milliseconds", row_count=10 * MILLION),
    "one-key": partial(measure_scaling, shape_name="one-key", row_count=2 * MILLION),
    "workbook": partial(measure_scaling, shape_name="workbook", row_count=MILLION // 2),
    "directory": partial(measure_scaling, shape_name="directory", row_count=MILLION),
    "browser": measure_browser,
}
