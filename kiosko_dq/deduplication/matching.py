"""Compares a batch with stored rows, and applies the load mode and the answers that people gave."""

from dataclasses import dataclass, field

import polars as pl

from kiosko_dq.deduplication import load_modes
from kiosko_dq.deduplication.answers import (
    REPLACE,
    find_correction_answer,
    list_reopened_items,
    make_load_item,
)
from kiosko_dq.deduplication.compared_rows import (
    ComparedRows,
    describe_stored_rows,
    has_sale_ids,
)
from kiosko_dq.deduplication.coverage import Coverage
from kiosko_dq.deduplication.key_matching import find_key_versions, match_keys
from kiosko_dq.deduplication.match_types import (
    IS_CONFLICT,
    IS_COPY,
    IS_QUESTION,
    PAIRS_SCHEMA,
    Match,
)
from kiosko_dq.deduplication.row_matching import find_coincident_rows, match_rows
from kiosko_dq.deduplication.similarity import find_similar_rows
from kiosko_dq.delivery.batch_statistics import BatchStatistics
from kiosko_dq.delivery.history import History
from kiosko_dq.rules.outcomes import merge_failures_by_action

_STORED_ROW = ["part", "stored"]
_DISPUTED_SCHEMA = pl.Schema(
    {"part": pl.UInt32, "stored": pl.UInt32, "is_questioned": pl.Boolean, "item": pl.String}
)
_WITHDRAWN_SCHEMA = pl.Schema(
    {
        "part": pl.UInt32,
        "stored": pl.UInt32,
        "item": pl.String,
        "row": pl.UInt32,
        "is_unchanged": pl.Boolean,
    }
)
_COINCIDENT_SCHEMA = pl.Schema({"part": pl.UInt32, "row": pl.UInt32, "stored": pl.UInt32})
_MATCHES_SCHEMA = pl.Schema([*PAIRS_SCHEMA.items(), ("stored_state", pl.String())])
_IS_ABOUT_STORED_ROW = (pl.col("match") != Match.OMISSION) & pl.col("stored").is_not_null()


@dataclass(frozen=True)
class StoredMatches:
    """How the deliveries of a batch relate to `History.candidate_rows`.

    An `item` names the entry of the decision log that a row is withdrawn or answered by.
    """

    pairs: pl.DataFrame = field(default_factory=_MATCHES_SCHEMA.to_frame)
    """`PAIRS_SCHEMA`, and the `stored_state`. A row may have a question beside another match."""
    withdrawn: pl.DataFrame = field(default_factory=_WITHDRAWN_SCHEMA.to_frame)
    """`part`, `stored` and `item` of the rows that stop counting, with the `row` that takes the
    place of each, if one does, and whether that `is_unchanged`."""
    disputed: pl.DataFrame = field(default_factory=_DISPUTED_SCHEMA.to_frame)
    """`part`, `stored` and `item` of the rows that the batch contradicts or may repeat. One that
    `is_questioned` is the subject of an open question."""
    coincident: pl.DataFrame = field(default_factory=_COINCIDENT_SCHEMA.to_frame)
    """`part`, `row` and `stored` of the rows that count although they equal a stored row."""


@dataclass(frozen=True)
class _Comparison:
    """The matches before any answer is applied."""

    pairs: pl.DataFrame
    coverage: Coverage | None = None

    def select_questioned_rows(self) -> pl.DataFrame:
        """Return `part` and `stored` for the rows that a question is about."""
        frames = [self.pairs.filter(IS_QUESTION, _IS_ABOUT_STORED_ROW)]
        if self.coverage:
            frames.append(self.coverage.disputed)
        return pl.concat(frame.select(_STORED_ROW) for frame in frames).unique()

    def add_successors(self, withdrawn: pl.DataFrame) -> pl.DataFrame:
        """Return `withdrawn` with the `row` that matches each, and whether it `is_unchanged`."""
        successors = self.pairs.unique(_STORED_ROW, keep="first").select(
            *_STORED_ROW, "row", is_unchanged=IS_COPY & pl.col("is_identical")
        )
        return withdrawn.join(successors, _STORED_ROW, "left").with_columns(
            pl.col("is_unchanged").fill_null(False)
        )


def match_stored_rows(
    statistics: BatchStatistics, history: History, excluded_rows: pl.Series
) -> StoredMatches:
    """Match the rows of a batch, but for `excluded_rows`, with the stored rows of `history`."""
    if history.candidate_rows.is_empty():
        return StoredMatches()
    contract = statistics.contract
    is_failed = merge_failures_by_action(
        statistics.outcomes, statistics.table.row_count, "quarantine", "fail"
    )
    has_ids = has_sale_ids(contract)
    versions = None
    if contract.compares_keys:
        versions = find_key_versions(statistics, history, excluded_rows)
    rows = None
    if history.partition_links.height:
        rows = ComparedRows.from_batch(statistics, history, is_failed, excluded_rows)

    def compare_remaining_rows(withdrawn: pl.DataFrame) -> _Comparison:
        pairs = PAIRS_SCHEMA.to_frame()
        if versions is not None:
            pairs = match_keys(versions.join(withdrawn, _STORED_ROW, "anti", maintain_order="left"))
        if rows is None:
            return _Comparison(pairs)
        return _compare_rows(rows.drop_stored_rows(withdrawn), pairs, has_ids=has_ids)

    withdrawn = _WITHDRAWN_SCHEMA.to_frame()
    comparison = compare_remaining_rows(withdrawn)
    replaced = withdrawn.select(_STORED_ROW)
    if contract.load_mode == "merge" and versions is not None:
        replaced = load_modes.find_merged_rows(versions, is_failed)
    elif contract.load_mode == "replace" and comparison.coverage:
        replaced = load_modes.find_replaced_rows(comparison.coverage)
    if replaced.height:
        withdrawn = comparison.add_successors(_assign_load_items(replaced, statistics))
        comparison = compare_remaining_rows(withdrawn)

    answers = _find_answers(comparison.pairs, statistics)
    replacing = answers.filter(choice=REPLACE).drop("choice")
    if replacing.height and comparison.coverage:
        questioned = comparison.select_questioned_rows()
        corrected = load_modes.find_corrected_rows(comparison.coverage, questioned)
        corrected = comparison.add_successors(corrected.join(replacing, "part"))
        withdrawn = pl.concat([withdrawn, corrected])
        comparison = compare_remaining_rows(withdrawn)

    is_open = ~pl.col("part").is_in(answers["part"].implode())
    disputed = pl.concat(
        [
            comparison.select_questioned_rows().with_columns(is_questioned=is_open),
            comparison.pairs.filter(IS_CONFLICT).select(*_STORED_ROW, is_questioned=False),
        ]
    ).unique(_STORED_ROW, keep="first")
    pairs = comparison.pairs.filter(~IS_QUESTION | is_open)
    states = describe_stored_rows(history)["state"]
    coincident = _COINCIDENT_SCHEMA.to_frame()
    if rows is not None and not has_ids:
        coincident = find_coincident_rows(rows.drop_stored_rows(withdrawn), comparison.pairs)
    return StoredMatches(
        pairs=pairs.with_columns(stored_state=states[pairs["stored"]]),
        withdrawn=withdrawn,
        disputed=disputed.join(answers.drop("choice"), "part", "left"),
        coincident=coincident,
    )


def _compare_rows(rows: ComparedRows, key_pairs: pl.DataFrame, *, has_ids: bool) -> _Comparison:
    pairs = match_rows(rows, key_pairs)
    similar, aligned_rows = find_similar_rows(rows, pairs)
    coverage = Coverage(aligned_rows, pl.concat([pairs, similar]))
    questions = coverage.find_questions(has_ids=has_ids)
    return _Comparison(pl.concat([coverage.pairs, questions]), coverage)


def _assign_load_items(stored_rows: pl.DataFrame, statistics: BatchStatistics) -> pl.DataFrame:
    """Return `stored_rows` with the `item` under which their withdrawal is logged.

    A delivery whose withdrawal a person has undone withdraws nothing.
    """
    reopened_items = list_reopened_items(statistics.rule_set.decisions)
    items = [
        (part, item)
        for part in stored_rows["part"].unique()
        if (item := make_load_item(statistics.deliveries[part].id)) not in reopened_items
    ]
    schema = {"part": pl.UInt32, "item": pl.String}
    return stored_rows.join(pl.DataFrame(items, schema, orient="row"), "part")


def _find_answers(pairs: pl.DataFrame, statistics: BatchStatistics) -> pl.DataFrame:
    """Return `part`, `choice` and `item` for each delivery whose question has been answered."""
    decisions = statistics.rule_set.decisions
    answers = [
        (part, decision.choice, decision.item)
        for part in pairs.filter(IS_QUESTION)["part"].unique()
        if (decision := find_correction_answer(decisions, statistics.deliveries[part].id))
    ]
    schema = {"part": pl.UInt32, "choice": pl.String, "item": pl.String}
    return pl.DataFrame(answers, schema, orient="row")
