"""The generated files of one shape and size, with their expected counts, cached on disk."""

import hashlib
import json
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.orders import Orders, format_ids
from benchmarks.shapes import Shape
from benchmarks.writers import write_orders

_MAX_HISTORY_ROWS = 100_000
# The history is older than the 30 days within which duplicates are looked for.
_HISTORY_DAYS_AGO = 40
_GENERATOR_MODULES = ("datasets.py", "orders.py", "writers.py")


@dataclass(frozen=True)
class Dataset:
    shape: Shape
    row_count: int
    directory: Path

    @property
    def orders_path(self) -> Path:
        """The file to check, or the directory of files."""
        return next(self.directory.glob("orders*"))

    @property
    def products_path(self) -> Path:
        return self.directory / "products.csv"

    @property
    def history_path(self) -> Path:
        return self.directory / "history.csv"

    @property
    def scratch_directory(self) -> Path:
        """Where the timed commands write."""
        return self.directory / "scratch"

    @property
    def home_directory(self) -> Path:
        return self.scratch_directory / "home"

    @property
    def expected_counts(self) -> dict[str, int]:
        return dict(json.loads((self.directory / "expected_counts.json").read_text()))

    def generate(self) -> None:
        """Write the files, unless this version of the generator has already written them."""
        fingerprint_path = self.directory / "generator.txt"
        if fingerprint_path.exists() and fingerprint_path.read_text() == self._get_fingerprint():
            return
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True)
        self._write_products_and_history()
        expected_counts = self._write_day(self.shape, "orders")
        (self.directory / "expected_counts.json").write_text(json.dumps(expected_counts, indent=1))
        fingerprint_path.write_text(self._get_fingerprint())

    def write_previous_day(self, days_ago: int) -> Path:
        """Write a day with no faults, and return its file or directory."""
        name = f"previous_{days_ago:03}"
        self._write_day(replace(self.shape, fault_rate=0, previous_day_count=0), name, days_ago)
        return next(self.directory.glob(f"{name}*"))

    def _write_day(self, shape: Shape, name: str, days_ago: int = 0) -> Counter[str]:
        """Write the files of one day, and return the sums of their expected counts."""
        expected_counts: Counter[str] = Counter()
        stem = self.directory / name
        rows_per_file = self.row_count // shape.file_count
        if shape.file_count > 1:
            stem.mkdir(exist_ok=True)
        for index in range(shape.file_count):
            orders = Orders(
                shape,
                rows_per_file,
                first_sale_number=days_ago * self.row_count + rows_per_file * index,
                days_ago=days_ago,
                store=index if shape.has_file_per_store else None,
            )
            write_orders(orders, stem / f"part_{index:03}" if shape.file_count > 1 else stem)
            expected_counts.update(orders.compute_expected_counts())
        return expected_counts

    def _write_products_and_history(self) -> None:
        product_count = self.shape.product_count
        product_ids = format_ids("P", np.arange(product_count), product_count)
        pl.select(product_id=product_ids).write_csv(self.products_path)
        history_row_count = max(product_count, min(self.row_count, _MAX_HISTORY_ROWS))
        # The history's sale numbers start at a multiple of its length, after every other file's.
        used_number_count = self.row_count * (self.shape.previous_day_count + 1)
        history = Orders(
            Shape(fault_rate=0, product_count=product_count),
            history_row_count,
            first_sale_number=history_row_count * (used_number_count // history_row_count + 1),
            days_ago=_HISTORY_DAYS_AGO,
        )
        write_orders(history, self.history_path)

    def _get_fingerprint(self) -> str:
        code = b"".join(Path(__file__).with_name(name).read_bytes() for name in _GENERATOR_MODULES)
        return f"{self.shape} {self.row_count} {hashlib.sha256(code).hexdigest()}"
