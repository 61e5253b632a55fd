"""Runs whole processes in turn, and measures their time and peak resident memory."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

GB = 10**9
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SODA_CORE_TELEMETRY_ENABLED": "false",
    "YDATA_PROFILING_NO_ANALYTICS": "True",
}
# `ru_maxrss` is in bytes on macOS and in kibibytes on Linux.
_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_MEMORY_POLL_SECONDS = 0.02
_MAX_ERROR_LENGTH = 2_000


class BenchmarkError(Exception):
    """A run crashed, exceeded its memory limit or counted wrongly, so its time means nothing."""


@dataclass(frozen=True)
class Job:
    """A command to time, with the counts that prove that it did the work."""

    name: str
    command: list[str | Path]
    read_counts: Callable[[str], dict[str, int]]
    """Called after each run with the standard output of the process."""
    expected_counts: dict[str, int]
    environment: dict[str, str] = field(default_factory=dict)
    prepare: Callable[[], None] | None = None
    """Called before each run, so that every run has the same work to do."""
    exit_codes: tuple[int, ...] = (0,)
    memory_limit: int | None = None


@dataclass(frozen=True)
class Timing:
    job_name: str
    seconds: float
    peak_memory: int

    def __str__(self) -> str:
        return f"{self.job_name} {self.seconds:.2f} s, {self.peak_memory / GB:.2f} GB"


def run_interleaved(jobs: list[Job], round_count: int) -> list[Timing]:
    """Return each job's median time and highest peak. Taking turns spreads drift over all jobs."""
    # An untimed run proves the counts and warms the file cache.
    for job in jobs:
        run_job(job)
    rounds = [[run_job(job) for job in jobs] for _ in range(round_count)]
    return [
        Timing(
            job_name=timings[0].job_name,
            seconds=median(timing.seconds for timing in timings),
            peak_memory=max(timing.peak_memory for timing in timings),
        )
        for timings in zip(*rounds, strict=True)
    ]


def run_job(job: Job) -> Timing:
    """Run `job` once. Raise BenchmarkError if it fails or its counts are not the expected ones."""
    if job.prepare:
        job.prepare()
    environment = os.environ | _NO_TELEMETRY | job.environment
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(job.command, stdout=stdout, stderr=stderr, env=environment)
        if job.memory_limit:
            arguments = (psutil.Process(process.pid), job.memory_limit)
            threading.Thread(target=_kill_above_limit, args=arguments, daemon=True).start()
        # The kernel's high-water mark misses no spike, as sampling would.
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        timing = Timing(job.name, seconds, usage.ru_maxrss * _MAX_RSS_UNIT_BYTES)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        stdout.seek(0)
        stderr.seek(0)
        if job.memory_limit and timing.peak_memory > job.memory_limit:
            raise BenchmarkError(f"{job.name} exceeded {job.memory_limit / GB:g} GB")
        if process.returncode not in job.exit_codes:
            error_text = stderr.read()[-_MAX_ERROR_LENGTH:]
            raise BenchmarkError(f"{job.name} exited {process.returncode}\n{error_text}")
        _verify_counts(job, job.read_counts(stdout.read()))
    print(f"  {timing}", file=sys.stderr)
    return timing


def _verify_counts(job: Job, actual_counts: dict[str, int]) -> None:
    mismatches = [
        f"{name} {actual_counts.get(name)}, not {expected_count}"
        for name, expected_count in job.expected_counts.items()
        if actual_counts.get(name) != expected_count
    ]
    if mismatches:
        raise BenchmarkError(f"{job.name} counted {'; '.join(mismatches)}")


def _kill_above_limit(process: psutil.Process, memory_limit: int) -> None:
    with suppress(psutil.NoSuchProcess):
        while process.memory_info().rss <= memory_limit:
            time.sleep(_MEMORY_POLL_SECONDS)
        process.kill()
