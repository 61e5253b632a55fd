"""A run of small files from one store, for timing a back-fill and the decisions that revise it.

The files follow the built-in Kiosko contract. Some sales have a price far above the reference, so
they are quarantined until a decision accepts that price.
"""

import json
import os
import random
import subprocess
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks import jobs
from benchmarks.orders import SEED
from benchmarks.timing import Job, run_job

_HEADER = "order_id,store_id,product_id,quantity,unit_price,order_ts"
_PRICES = {"P001": "0.55", "P002": "1.20", "P003": "0.75", "P004": "4.50"}
_OUTLIER_PRODUCT = "P002"
_OUTLIER_PRICE = "6.00"
_FIRST_OPENING = datetime(2026, 9, 1, 8)
_OPEN_SECONDS = 12 * 3_600


@dataclass(frozen=True)
class Backfill:
    directory: Path
    file_count: int
    rows_per_day: int
    is_month_to_date: bool = False
    """Whether each file also repeats all earlier days. Only the first day then has an outlier."""

    @property
    def _inbox(self) -> Path:
        return self.directory / "inbox"

    @property
    def _sale_count(self) -> int:
        return self.file_count * self.rows_per_day

    @property
    def _outlier_count(self) -> int:
        return 1 if self.is_month_to_date else self.file_count

    def generate(self) -> None:
        """Write one file for each day."""
        jobs.reset_directory(self.directory)
        self._inbox.mkdir()
        lines: list[str] = []
        for day_index in range(self.file_count):
            day_lines = self._build_day_lines(day_index)
            lines = lines + day_lines if self.is_month_to_date else day_lines
            day = _FIRST_OPENING + timedelta(days=day_index)
            path = self._inbox / f"orders_{day:%Y-%m-%d}.csv"
            path.write_text("\n".join([_HEADER, *lines, ""]))

    def build_check_job(self) -> Job:
        """Return a plain check of the last file, with nothing saved."""
        row_count = self._sale_count if self.is_month_to_date else self.rows_per_day
        job = self._build_job("check the last file", max(self._inbox.iterdir()), row_count - 1)
        return jobs.use_empty_home(job, self.directory / "empty")

    def build_save_job(self) -> Job:
        """Return a job that saves all the files in one command."""
        accepted_count = self._sale_count - self._outlier_count
        job = self._build_job(f"save {self.file_count} files", self._inbox, accepted_count)
        job = replace(job, command=[*job.command, "--save"])
        return jobs.use_empty_home(job, self.directory / "saved")

    def build_decision_job(self) -> Job:
        """Save the files, and return a job that accepts the outlier price in a copy of them."""
        save_job = self.build_save_job()
        run_job(save_job)
        items = json.loads(_run_product(save_job, "review", "--json"))
        (item_id,) = [item["id"] for item in items if item["kind"] == "price"]

        def count_exported_rows(_: str) -> dict[str, int]:
            path = self.directory / "accepted.csv"
            last_day = _FIRST_OPENING + timedelta(days=self.file_count)
            days = ["--from", f"{_FIRST_OPENING:%Y-%m-%d}", "--to", f"{last_day:%Y-%m-%d}"]
            _run_product(job, "export", *days, "--out", path)
            return {"accepted": len(path.read_text("utf-8").splitlines()) - 1}

        job = Job(
            name="decide",
            command=[jobs.PRODUCT_COMMAND, "decide", item_id, "--as", "normal"],
            read_counts=count_exported_rows,
            expected_counts={"accepted": self._sale_count},
        )
        job = jobs.use_home_copy(job, Path(save_job.environment[jobs.HOME_VARIABLE]))
        return job

    def _build_job(self, name: str, path: Path, accepted_count: int) -> Job:
        return Job(
            name=name,
            command=[jobs.PRODUCT_COMMAND, "check", path, "--as-of", "unknown", "--json"],
            read_counts=jobs.sum_scorecard_counts,
            expected_counts={"accepted": accepted_count},
            exit_codes=jobs.CHECK_EXIT_CODES,
        )

    def _build_day_lines(self, day_index: int) -> list[str]:
        generator = random.Random(SEED + day_index)
        opening = _FIRST_OPENING + timedelta(days=day_index)
        offsets = sorted(generator.choices(range(_OPEN_SECONDS), k=self.rows_per_day))
        has_outlier = day_index < self._outlier_count
        lines = []
        for index, offset in enumerate(offsets):
            product, price = generator.choice(list(_PRICES.items()))
            if has_outlier and index == 0:
                product = _OUTLIER_PRODUCT
                price = _OUTLIER_PRICE
            quantity = generator.randint(1, 4)
            sold_at = opening + timedelta(seconds=offset)
            lines.append(
                f"ORD-{day_index:03}-{index:06},S01,{product},{quantity},{price},{sold_at}"
            )
        return lines


def _run_product(job: Job, *arguments: str | Path) -> str:
    """Run an untimed command in the home directory of `job`, and return its standard output."""
    environment = os.environ | job.environment
    return subprocess.check_output([jobs.PRODUCT_COMMAND, *arguments], env=environment, text=True)
