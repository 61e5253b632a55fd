"""How much of each stored partition a later file holds, and which stored sales it leaves out."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from kiosko_dq.deduplication.compared_rows import ComparedRows
from kiosko_dq.deduplication.match_types import IS_CONFLICT, IS_COPY, Match, to_pairs
from kiosko_dq.delivery.history import StoredState

# A corrected day may have lost its first or last few sales, and is still the whole day.
_MAX_SHARE_OUTSIDE_SPAN = 0.2
# A file with fewer rows than this share of a stored partition holds only some late sales.
_MIN_COVERING_SHARE = 0.5
# Fewer resent sales than this, out of a larger partition, say nothing of the sales between them.
_MIN_REPEATED_ROWS = 5
_PARTITION = ["group", "day"]


@dataclass(frozen=True)
class Coverage:
    """The stored rows of earlier deliveries, seen from the time span of the current file."""

    rows: ComparedRows
    """The rows of both sides, on one clock."""
    pairs: pl.DataFrame

    @cached_property
    def stored(self) -> pl.DataFrame:
        """The stored rows, with how each relates to the current file.

        `is_paired` says that any row of the file matches it, and `match` how a row of its own scope
        does. `is_before` and `is_after` say that it lies outside the file's time span.
        """
        current = self.rows.current.select(
            "group",
            "row",
            current_time="time",
            has_valid_amount=pl.col("has_amount") & pl.col("may_conflict"),
        )
        located = self.pairs.join(current, "row")
        matches = located.unique(["group", "stored"], keep="first").select(
            "group", "stored", "match", "current_time", "has_valid_amount"
        )
        paired = self.pairs.select("part", "stored", is_paired=True).unique()
        stored = (
            self.rows.stored.filter("is_earlier", ~pl.col("is_variant"))
            .join(matches, ["group", "stored"], "left")
            .join(paired, ["part", "stored"], "left")
            .join(self._find_spans(), "group")
            .with_columns(pl.col("is_paired").fill_null(False))
        )
        # An export may be cut in the middle of a minute, or of a day that has no times. The rows on
        # the far side of the cut have the time of its first or last row, but are outside its span.
        time = pl.col("time")
        index = pl.col("stored")
        matched_index = pl.when(pl.col("match").is_not_null()).then(index)
        is_cut_at_start = pl.col("starts_paired") & (
            index < matched_index.min().over("group", time)
        )
        is_cut_at_end = pl.col("ends_paired") & (index > matched_index.max().over("group", time))
        start = pl.col("start")
        end = pl.col("end")
        return stored.with_columns(
            is_before=((time < start) | ((time == start) & is_cut_at_start)).fill_null(False),
            is_after=((time > end) | ((time == end) & is_cut_at_end)).fill_null(False),
        )

    @cached_property
    def disputed(self) -> pl.DataFrame:
        """The stored rows that the file drops or changes, of partitions that it otherwise repeats.

        `is_omitted` tells those that it drops. `gains_amount` tells those that were accepted with
        no amount and whose copy has one, however little else the file repeats.
        """
        match = pl.col("match")
        stored = self.stored.filter(
            pl.col("state") == StoredState.ACCEPTED, ~pl.col("is_unrelated")
        )
        is_inside = ~pl.col("is_before") & ~pl.col("is_after")
        # An id that is used again at another time is numbering that restarts.
        is_changed = IS_CONFLICT & (pl.col("time") == pl.col("current_time"))
        is_repeated = (IS_COPY | is_changed | (match == Match.SUSPECTED)).fill_null(False)
        repeated_count = is_repeated.sum().over(_PARTITION)
        repeats_partition = (2 * repeated_count > pl.len().over(_PARTITION)) & (repeated_count > 1)
        repeats_span = (2 * repeated_count > is_inside.sum().over(_PARTITION)) & (
            repeats_partition | (repeated_count >= _MIN_REPEATED_ROWS)
        )
        # The lines of a conflicting order are all paired with its first stored line.
        in_changed_order = pl.col("order").is_not_null() & IS_CONFLICT.any().over(
            "group", "time", "order"
        )
        stored = stored.with_columns(
            is_omitted=repeats_span & is_inside & ~pl.col("is_paired") & ~in_changed_order,
            is_changed=repeats_partition & (is_changed | in_changed_order),
            gains_amount=IS_COPY & pl.col("has_valid_amount") & ~pl.col("has_amount"),
        )
        is_disputed = pl.any_horizontal("is_omitted", "is_changed", "gains_amount")
        return stored.filter(is_disputed, ~pl.col("is_questioned"))

    def find_questions(self, *, has_ids: bool) -> pl.DataFrame:
        """Return a pair for each current row that waits because of the `disputed` rows.

        A new row may be an omitted sale in another form. Where rows `has_ids` and the file kept
        them, only the same sale under a new id can be, at a time that no other sale has. If no row
        waits, one copy is marked.
        """
        disputed = self.disputed
        current = self.rows.current.join(disputed, _PARTITION, "semi", nulls_equal=True)
        pairs = self.pairs.select("row", "stored", "match").unique("row")
        current = current.join(pairs, "row", "left")
        omitted = disputed.filter("is_omitted")
        spans = self.stored.group_by(_PARTITION).agg(
            first_time=pl.col("time").min(),
            last_time=pl.col("time").max(),
            keeps_ids=~(pl.col("match") == Match.SUSPECTED).any() & has_ids,
        )
        counterparts = omitted.unique(["group", "time"]).select("group", "time", "stored")
        new_rows = (
            current.filter(pl.col("match").is_null())
            .drop("stored")
            .join(counterparts, ["group", "time"], "left")
            .join(omitted, _PARTITION, "semi", nulls_equal=True)
            .join(spans, _PARTITION, nulls_equal=True)
        )
        in_span = pl.col("time").is_between("first_time", "last_time")
        has_unique_time = pl.len().over("group", "time") == 1
        distinct_sales = self.stored.filter(has_unique_time).join(
            omitted, ["group", "stored"], "semi"
        )
        waiting = pl.concat(
            [
                current.filter(IS_CONFLICT),
                current.join(disputed.filter("gains_amount"), ["group", "stored"], "semi"),
                new_rows.join(distinct_sales, ["group", "time", "item"], "semi"),
                new_rows.filter(in_span, ~pl.col("keeps_ids")),
            ],
            how="diagonal",
        )
        is_asked = pl.concat([waiting, current.filter(match=Match.SUSPECTED)], how="diagonal")
        markers = (
            current.filter(IS_COPY)
            .join(is_asked, _PARTITION, "anti", nulls_equal=True)
            .sort("row")
            .unique(_PARTITION, keep="first")
        )
        questions = [to_pairs(waiting, Match.SUSPECTED), to_pairs(markers, Match.OMISSION)]
        return pl.concat(questions).unique("row", keep="first")

    def select_covered(self, stored: pl.DataFrame, by: str) -> pl.DataFrame:
        """Return those of `stored` whose partition the file holds whole.

        `stored` are some of `self.stored`, and a partition is one `day` of the column `by`.
        """
        partition = [by, "day"]
        sizes = self.rows.current.group_by(_PARTITION).len("current_count")
        stored = stored.join(sizes, _PARTITION, "left", nulls_equal=True)
        stored_count = pl.len().over(partition)
        before_count = pl.col("is_before").sum().over(partition)
        outside_count = before_count + pl.col("is_after").sum().over(partition)
        allowed_count = (_MAX_SHARE_OUTSIDE_SPAN * stored_count).clip(lower_bound=1)
        return stored.filter(
            pl.col("current_count").max().over(partition) >= _MIN_COVERING_SHARE * stored_count,
            outside_count <= allowed_count,
            2 * outside_count < stored_count,
            # The first day of a longer file may be the start of a rolling window, at any hour.
            pl.col("is_one_day") | (before_count == 0),
        )

    def _find_spans(self) -> pl.DataFrame:
        """Return each group's `start` and `end`, null where the file has further days."""
        time = pl.col("time")
        is_paired = pl.col("row").is_in(self.pairs["row"].implode())
        is_first_day = pl.col("is_first_day")
        is_last_day = pl.col("is_last_day")
        return (
            self.rows.current.drop_nulls("time")
            .group_by("group")
            .agg(
                start=pl.when(is_first_day.any()).then(time.min()),
                end=pl.when(is_last_day.any()).then(time.max()),
                starts_paired=is_paired.filter(time == time.min()).first(),
                ends_paired=is_paired.filter(time == time.max()).last(),
                is_one_day=(is_first_day & is_last_day).all(),
            )
        )
