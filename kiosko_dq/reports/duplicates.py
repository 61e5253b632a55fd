"""The Retransmissions page's view of repeated sales: every copy, and what has become of it."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import polars as pl

from kiosko_dq.contract.model import Contract
from kiosko_dq.reports import messages
from kiosko_dq.reports.row_listing import RowListing, get_row_locations, match_rows
from kiosko_dq.table import dq_columns
from kiosko_dq.table.dq_columns import FILE, GROUP, IS_EARLIER, KIND, LINE, STATE, TIME
from kiosko_dq.table.formatting import format_count, format_money
from kiosko_dq.validation.duplicate_listing import KINDS, CopyState
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import IS_QUARANTINED, has_failed_rule

_KIND_NOUNS = {
    "collision": ("collision", "collisions"),
    "correction": ("likely correction", "likely corrections"),
    "duplicated_batch": ("in a duplicated batch", "in a duplicated batch"),
    "resend": ("resend", "resends"),
    "identical_rows": ("that may be a second item", "that may be a second item"),
}
_COPY_RULE_KINDS = ("collision", "correction", "duplicated_batch", "resend")
_STATE_LABELS = {
    CopyState.COUNTS: "✓ Counts",
    CopyState.DROPPED: "✕ Dropped",
    CopyState.WAITS: "? Waits",
    CopyState.REPLACED: "↻ Replaced",
}
_STATE_METRICS = {
    CopyState.DROPPED: "Dropped",
    CopyState.WAITS: "Waiting",
    CopyState.REPLACED: "Replaced",
}
_DURATION_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class DuplicateReport:
    """The copies in one validation result."""

    contract: Contract
    rows: pl.DataFrame
    """The duplicate listing, with the copies of one sale together across files. `dq_time` is the
    time since the sale's first copy."""
    unpaired_rows: pl.DataFrame
    """The flagged rows that are quarantined as copies of rows which the listing lacks."""
    counted_twice: float

    @classmethod
    def from_result(cls, result: ValidationResult, contract: Contract) -> DuplicateReport:
        """Build the report of `result`."""
        rows = _merge_groups(_fill_states(result.get_duplicate_rows()))
        return cls(
            contract=contract,
            rows=rows,
            unpaired_rows=_find_unpaired_rows(result, rows),
            counted_twice=result.scorecard.money["counted_twice"],
        )

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The `kind`, `copy_count` and `is_across_files` of each sale that was sent again."""
        return (
            self.rows.filter(pl.col(KIND).is_in(list(_KIND_NOUNS)))
            .group_by(GROUP, maintain_order=True)
            .agg(
                kind=pl.col(KIND).first(),
                copy_count=pl.len(),
                is_across_files=pl.col(IS_EARLIER).any(),
            )
        )

    @property
    def kinds(self) -> list[str]:
        """The kinds of group that the report has."""
        return self.rows[KIND].unique(maintain_order=True).to_list()

    @cached_property
    def has_several_files(self) -> bool:
        return self.rows[FILE].n_unique() > 1 or self.rows[IS_EARLIER].any()

    @property
    def metrics(self) -> dict[str, str | int]:
        """The figures above the table, by label."""
        metrics: dict[str, str | int] = {"Repeated": self.groups.height}
        for state, label in _STATE_METRICS.items():
            if row_count := int((self.rows[STATE] == state).sum()):
                metrics[label] = row_count
        if self.contract.roles.price_column:
            amount = format_money(self.counted_twice, self.contract.currency)
            metrics[messages.AMOUNT_LABELS["counted_twice"]] = amount
        return metrics

    def format_headline(self) -> str:
        """Return the page's answer in a few sentences."""
        sentences = []
        if self.groups.height:
            sentences.append(self._describe_groups())
        if across_count := int(self.groups["is_across_files"].sum()):
            sentences.append(f"{across_count:,} came first in another file.")
        if omitted_count := self.rows.filter(pl.col(KIND) == "omitted").height:
            sales = format_count(omitted_count, "earlier sale is", "earlier sales are")
            sentences.append(f"{sales} left out of a file that repeats the rest.")
        if replaced_count := int((self.rows[STATE] == CopyState.REPLACED).sum()):
            rows = format_count(replaced_count, "earlier row was", "earlier rows were")
            sentences.append(f"{rows} changed or removed by a later file.")
        if self.unpaired_rows.height:
            rows = format_count(self.unpaired_rows.height, "row is a copy", "rows are copies")
            sentences.append(f"{rows} of sales that are kept elsewhere.")
        return (
            " ".join(sentences) or f"No {'order' if self.contract.key else 'sale'} was sent twice."
        )

    def _describe_groups(self) -> str:
        """Count the sales by kind or, where no key names a sale, the extra rows."""
        has_key = self.contract.key is not None
        size = pl.len() if has_key else (pl.col("copy_count") - 1).clip(lower_bound=1).sum()
        # A correction's sales may have come under other keys.
        noun = "sale" if "correction" in self.kinds else "key"
        counts = {"resend": 0, "collision": 0} if has_key and noun == "key" else {}
        counts |= dict(self.groups.group_by("kind", maintain_order=True).agg(size).rows())
        *others, last = (format_count(count, *_KIND_NOUNS[kind]) for kind, count in counts.items())
        by_kind = f"{', '.join(others)} and {last}" if others else last
        total = sum(counts.values())
        if has_key:
            return f"{format_count(total, f'{noun} is', f'{noun}s are')} repeated: {by_kind}."
        return f"{format_count(total, 'row repeats', 'rows repeat')} an earlier one: {by_kind}."


def search_duplicate_groups(rows: pl.DataFrame, query: str) -> pl.Series:
    """Return whether any copy of each row's sale contains `query`."""
    return rows[GROUP].is_in(rows[GROUP].filter(match_rows(rows, query)).implode())


def build_duplicate_table(
    rows: pl.DataFrame, currency: str | None, *, show_files: bool
) -> RowListing:
    """Lay out some of `DuplicateReport.rows`, with every other sale shaded."""
    amounts = rows[dq_columns.PRICE_IMPACT]
    facts = {
        "Kind": pl.Series([format_kind(kind) for kind in rows[KIND]]),
        "State": pl.Series([_STATE_LABELS[state] for state in rows[STATE]]),
        **get_row_locations(rows if show_files else rows.drop(FILE)),
        "Delay": pl.Series([_format_delay(delay) for delay in rows[TIME]]),
        "Amount": pl.Series(
            [format_money(amount, currency) if amount else None for amount in amounts]
        ),
    }
    is_shaded = (rows[GROUP].rle_id() % 2 == 1).to_list()
    return RowListing.from_rows(
        rows, facts, rows[dq_columns.DIFFERING_COLUMNS].to_list(), is_shaded
    )


def format_kind(kind: str) -> str:
    """Return the label of a kind of group."""
    return kind.replace("_", " ").capitalize()


def _fill_states(rows: pl.DataFrame) -> pl.DataFrame:
    """Infer `dq_state` for the copies that release 0.2.0 saved, which have none."""
    inferred = (
        pl.when(~pl.col(dq_columns.QUARANTINE_FLAG))
        .then(pl.lit(CopyState.COUNTS.value))
        .when(pl.col(KIND).is_in(["resend", "duplicated_batch"]))
        .then(pl.lit(CopyState.DROPPED.value))
        .otherwise(pl.lit(CopyState.WAITS.value))
    )
    state = pl.coalesce(STATE, inferred) if STATE in rows else inferred
    return rows.with_columns(state.alias(STATE))


def _merge_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """Join the groups of several files that share a stored copy, and list that copy once."""
    location = (dq_columns.KEY, FILE, LINE)
    is_shared = pl.col(IS_EARLIER).any().over(location)
    first_group = pl.when(is_shared).then(pl.col(GROUP).min().over(location))
    rank = pl.col(KIND).replace_strict(list(KINDS), range(len(KINDS)), default=len(KINDS))
    is_later_copy = ~pl.col(GROUP).is_first_distinct()
    # A `dq_` name, so that it is none of the file's own columns.
    shared_group = dq_columns.RUN
    return (
        rows.with_columns(first_group.alias(shared_group))
        .with_columns(pl.col(shared_group).min().over(GROUP).fill_null(pl.col(GROUP)).alias(GROUP))
        .filter(~pl.col(IS_EARLIER) | pl.struct(GROUP, *location).is_first_distinct())
        .drop(shared_group)
        .sort(rank.min().over(GROUP), GROUP, ~pl.col(IS_EARLIER), maintain_order=True)
        .with_columns(
            pl.when(is_later_copy).then(pl.col(TIME) - pl.col(TIME).first().over(GROUP)).alias(TIME)
        )
    )


def _find_unpaired_rows(result: ValidationResult, rows: pl.DataFrame) -> pl.DataFrame:
    listed = rows.filter(dq_columns.QUARANTINE_FLAG, ~pl.col(IS_EARLIER))
    causes = result.scorecard.causes
    if sum(causes.get(kind, 0) for kind in _COPY_RULE_KINDS) <= listed.height:
        return pl.DataFrame()
    blocks = result.iter_flagged_rows(IS_QUARANTINED & has_failed_rule(*_COPY_RULE_KINDS))
    flagged = pl.concat([pl.DataFrame(), *blocks], how="diagonal_relaxed")
    if flagged.is_empty():
        return flagged
    location = [name for name in (FILE, LINE) if name in flagged]
    return flagged.join(listed, location, "anti", maintain_order="left")


def _format_delay(delay: timedelta | None) -> str | None:
    """Return the two largest units of `delay`, such as `1 h 5 min`."""
    if delay is None:
        return None
    seconds = round(abs(delay.total_seconds()))
    parts = []
    for unit, unit_seconds in _DURATION_UNITS:
        count, seconds = divmod(seconds, unit_seconds)
        if count:
            parts.append(f"{count} {unit}")
    text = " ".join(parts[:2]) or "same time"
    return f"{text} earlier" if delay < timedelta(0) else text
