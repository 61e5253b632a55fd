"""The sales in a contract's history files, aggregated to counts that add up across files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

HISTORY_COUNTS_SCHEMA = pl.Schema(
    {
        "file": pl.String,
        "fingerprint": pl.String,
        "store": pl.String,
        "product": pl.String,
        "price": pl.Float64,
        "day": pl.Date,
        "rows": pl.Int64,
    }
)


@dataclass(frozen=True)
class HistoryCounts:
    """The row counts of history files, as HISTORY_COUNTS_SCHEMA.

    For each file and day, `counts` has an entry for each store, product and price, and an entry
    with a null price for each store's total row count.
    """

    counts: pl.DataFrame = field(default_factory=HISTORY_COUNTS_SCHEMA.to_frame)

    @classmethod
    def concat(cls, parts: Iterable[HistoryCounts]) -> HistoryCounts:
        """Combine `parts`. A file that is in several of them counts once."""
        frames = [HISTORY_COUNTS_SCHEMA.to_frame()]
        seen_fingerprints: set[str] = set()
        for part in parts:
            new_part = part.exclude_files(*seen_fingerprints) if seen_fingerprints else part
            frames.append(new_part.counts)
            seen_fingerprints |= set(part.counts["fingerprint"].unique()) - {""}
        return cls(pl.concat(frames))

    @cached_property
    def files(self) -> dict[str, str]:
        """The file names by fingerprint."""
        files = self.counts.select("fingerprint", "file").unique(maintain_order=True)
        return dict(files.iter_rows())

    @property
    def sales(self) -> pl.DataFrame:
        """The entries of `counts` that have a price."""
        return self.counts.drop_nulls("price")

    @cached_property
    def volumes(self) -> pl.DataFrame:
        """The row count of each partition, in the columns `store`, `day` and `rows`."""
        store_totals = self.counts.filter(pl.col("price").is_null())
        return store_totals.group_by("store", "day").agg(pl.col("rows").sum())

    def find_identical_files(self, other: HistoryCounts) -> list[str]:
        """Return the fingerprints of the files whose counts equal those of `other`."""
        counts_by_file = self.counts.drop("file").partition_by(
            "fingerprint", as_dict=True, include_key=False
        )
        other_counts = other.counts.drop("file", "fingerprint").sort(pl.all())
        return [
            fingerprint
            for (fingerprint,), counts in counts_by_file.items()
            if counts.height == other_counts.height and counts.sort(pl.all()).equals(other_counts)
        ]

    def exclude_files(self, *fingerprints: str) -> HistoryCounts:
        """Return the counts without those of the files with these `fingerprints`."""
        return HistoryCounts(self.counts.filter(~pl.col("fingerprint").is_in(list(fingerprints))))
