"""Computes a scorecard from partition counts: those of one file, one store, or a whole year.

Partition counts are a frame with a row for each store and business day, whose numeric columns can
be summed. `validation.partition_counts` lists the columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from kiosko_dq.contract.rule_kinds import DIMENSIONS, Dimension

Verdict = Literal["pass", "warn", "quarantine", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "warn", "quarantine", "fail")
MONEY_COLUMNS = ("overcharged", "undercharged", "counted_twice")
CAUSE_PREFIX = "cause_"
"""The column `cause_<kind>` counts the failures of one kind of rule."""


@dataclass(frozen=True)
class Score:
    """How many rows (for freshness, stores) were assessed, and how many of those failed."""

    assessed: int
    flagged: int

    @property
    def value(self) -> float | None:
        """The share that passed, or None if nothing was assessed."""
        return 1 - self.flagged / self.assessed if self.assessed else None


@dataclass(frozen=True)
class Scorecard:
    """A verdict with its row counts and scores. The fields are named as in `check --json`."""

    verdict: Verdict
    rows: int
    accepted: int
    quarantined: int
    duplicates: int
    """The part of `quarantined` that is copies of rows stored elsewhere, and needs no action."""
    dimensions: dict[Dimension, Score]
    money: dict[str, float]
    """An amount for each of `MONEY_COLUMNS`."""
    causes: dict[str, int]
    """Failed rows (for lateness and volume, stores) by rule kind, the most frequent first."""

    @classmethod
    def from_counts(cls, counts: pl.DataFrame) -> Scorecard:
        """Return the scorecard of all the partitions in `counts`."""
        return cls.from_totals(counts.select(pl.selectors.numeric().sum()).row(0, named=True))

    @classmethod
    def from_totals(cls, totals: dict[str, Any]) -> Scorecard:
        """Return the scorecard for `totals`, which has the sum of each partition count column."""
        causes = {
            name.removeprefix(CAUSE_PREFIX): count
            for name, count in totals.items()
            if name.startswith(CAUSE_PREFIX) and count
        }
        return cls(
            verdict=_determine_verdict(totals),
            rows=totals["rows"],
            accepted=totals["accepted"],
            quarantined=totals["quarantined"],
            duplicates=totals["duplicates"],
            dimensions={
                name: Score(totals[f"{name}_judged"], totals[f"{name}_flagged"])
                for name in DIMENSIONS
            },
            money={name: round(totals[name], 6) for name in MONEY_COLUMNS},
            causes=dict(sorted(causes.items(), key=lambda cause: (-cause[1], cause[0]))),
        )

    @property
    def usable(self) -> Score:
        """The score whose value is the share of rows that are accepted."""
        return Score(self.rows, self.quarantined)

    @property
    def has_only_duplicates(self) -> bool:
        return self.duplicates == self.rows > 0

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "rows": self.rows,
            "accepted": self.accepted,
            "quarantined": self.quarantined,
            "duplicates": self.duplicates,
            "dimensions": {
                name: {"judged": score.assessed, "flagged": score.flagged, "score": score.value}
                for name, score in self.dimensions.items()
            },
            "money": self.money,
        }


def _determine_verdict(totals: dict[str, Any]) -> Verdict:
    if totals["blocked"] and not totals["accepted"]:
        return "fail"
    if totals["blocked"] or totals["quarantined"]:
        return "quarantine"
    return "warn" if totals["warned"] else "pass"


def concat_counts(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate partition counts. A `cause_` column that a frame lacks is null in its rows."""
    return pl.concat(frames, how="diagonal_relaxed")


def compute_scores_by(counts: pl.DataFrame, *group_columns: str) -> pl.DataFrame:
    """Return `counts` summed by `group_columns`, with `usable` and a score for each dimension."""

    def compute_score(flagged_column: str, assessed_column: str) -> pl.Expr:
        assessed_count = pl.col(assessed_column)
        return pl.when(assessed_count > 0).then(1 - pl.col(flagged_column) / assessed_count)

    return (
        counts.group_by(group_columns)
        .agg(pl.selectors.numeric().sum())
        .with_columns(
            usable=compute_score("quarantined", "rows"),
            **{name: compute_score(f"{name}_flagged", f"{name}_judged") for name in DIMENSIONS},
        )
        .sort(group_columns, nulls_last=True)
    )
