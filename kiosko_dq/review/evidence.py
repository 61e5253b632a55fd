"""Finds the rows that explain an anomaly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from kiosko_dq.anomalies.model import BLOCKED, CORRECTION, UNRESOLVED, Anomaly
from kiosko_dq.contract.model import Contract
from kiosko_dq.contract.rule_kinds import DIMENSIONS
from kiosko_dq.pricing.accuracy import IMPLAUSIBLE, NEW_PRODUCT
from kiosko_dq.rules.conditions import match_any_marker
from kiosko_dq.rules.outcomes import format_rule_code
from kiosko_dq.table import dq_columns
from kiosko_dq.validation.result import ValidationResult
from kiosko_dq.validation.row_filters import (
    IS_DUPLICATE,
    IS_QUARANTINED,
    IS_WARNED,
    has_failed_dimension,
    has_failed_rule,
)

_MAX_EVIDENCE_ROWS = 10_000
_RANK = "dq_rank"
# A smaller log ratio of a price to its reference is a rounding error.
_MIN_PRICE_MOVE = 1e-6


@dataclass(frozen=True)
class Evidence:
    flagged_predicate: pl.Expr | None
    """Selects the relevant flagged rows. None if no rule flags rows for this anomaly."""
    accepted_rows: pl.DataFrame
    """The most relevant accepted rows, in order. No rule need have flagged them."""
    accepted_row_count: int
    """The number of relevant accepted rows, including those that `accepted_rows` omits."""
    caption: str
    column: str | None
    """The column of `accepted_rows` to highlight."""


@dataclass(frozen=True)
class _Ranking:
    caption: str
    column: str | None
    rank_rows: Callable[[pl.DataFrame], pl.Series]
    """Ranks a block of accepted rows. The highest rank is listed first, and null is not listed."""


def find_evidence(anomaly: Anomaly, result: ValidationResult, contract: Contract) -> Evidence:
    """Return the rows of `result`, the anomalous day, that explain `anomaly`."""
    predicate = _build_flagged_predicate(anomaly, contract)
    if predicate is not None and anomaly.stores:
        predicate &= pl.col(dq_columns.STORE).is_in(anomaly.stores)
    ranker = _RowRanker(anomaly, result, contract)
    ranking = ranker.select_ranking()
    if ranking is None:
        return Evidence(predicate, pl.DataFrame(), accepted_row_count=0, caption="", column=None)

    top_rows = pl.DataFrame()
    row_count = 0
    for rows in ranker.iter_accepted_rows():
        ranks = ranking.rank_rows(rows).cast(pl.Float64).alias(_RANK)
        ranked_rows = rows.with_columns(ranks).drop_nulls(_RANK)
        row_count += ranked_rows.height
        top_rows = (
            pl.concat([top_rows, ranked_rows], how="diagonal_relaxed")
            .sort(_RANK, descending=True, maintain_order=True)
            .head(_MAX_EVIDENCE_ROWS)
        )
    return Evidence(
        flagged_predicate=predicate,
        accepted_rows=top_rows.drop(_RANK, strict=False),
        accepted_row_count=row_count,
        caption=ranking.caption,
        column=ranking.column,
    )


def _build_flagged_predicate(anomaly: Anomaly, contract: Contract) -> pl.Expr | None:
    if anomaly.kind == "faults" and anomaly.column in DIMENSIONS:
        return has_failed_dimension(anomaly.column)

    def is_quarantined_by(rule_kind: str, column: str | None) -> pl.Expr:
        return IS_QUARANTINED & has_failed_rule(format_rule_code(rule_kind, column))

    predicates = {
        BLOCKED: IS_QUARANTINED,
        "till_total": IS_QUARANTINED,
        "faults": IS_QUARANTINED | IS_WARNED,
        UNRESOLVED: IS_QUARANTINED & ~IS_DUPLICATE,
        CORRECTION: has_failed_rule("correction"),
        "price_level": IS_QUARANTINED & has_failed_rule("price"),
        "missing_cells": is_quarantined_by("missing", anomaly.column),
        "sign": is_quarantined_by("range", anomaly.column),
        "shape": is_quarantined_by("pattern", anomaly.column),
        "unknown_products": is_quarantined_by("orphan", contract.roles.product),
    }
    return predicates.get(anomaly.kind)


@dataclass(frozen=True)
class _RowRanker:
    """Ranks a day's accepted rows by their relevance to one anomaly."""

    anomaly: Anomaly
    result: ValidationResult
    contract: Contract

    def select_ranking(self) -> _Ranking | None:
        """Return None if no accepted row explains the anomaly."""
        roles = self.contract.roles
        column = self.anomaly.column
        amount_column = roles.total or roles.quantity or roles.price
        # A saved run does not store an anomaly's column, so `column` may be None for any kind.
        match self.anomaly.kind, column:
            case "revenue" | "large_line" | "till_total", _:
                return _Ranking("The largest lines first", amount_column, self._rank_by_amount)
            case ("volume", _) | ("hours", "last"):
                return _Ranking("The latest sales first", roles.time, self._rank_latest_first)
            case ("clock" | "copied_day", _) | ("hours", "first"):
                return _Ranking("The earliest sales first", roles.time, self._rank_earliest_first)
            case "hours", _:
                caption = "The sales around the longest gaps first"
                return _Ranking(caption, roles.time, self._rank_by_gap)
            case "voids", _:
                void_columns = self.contract.list_condition_columns(self.contract.voids)
                void_column = next(iter(void_columns), None)
                return _Ranking("The void lines", void_column, self._rank_voids)
            case "discounts", _:
                return _Ranking("The largest discounts first", roles.discount, self._rank_discounts)
            case "large_quantity", _:
                caption = "The largest quantities first"
                return _Ranking(caption, roles.quantity, self._get_quantities)
            case "returns", _:
                return _Ranking("The returns, the largest first", amount_column, self._rank_returns)
            case "price_level", _:
                caption = "The prices that have moved most first"
                return _Ranking(caption, roles.price_column, self._rank_price_moves)
            case "unknown_products", _:
                return _Ranking("The sales of new products", roles.product, self._rank_new_products)
            case "missing_cells", str():
                return _Ranking("The rows with an empty cell", column, self._rank_empty_cells)
            case _, str() if self.anomaly.cell_value is not None:
                return _Ranking("The rows with that value", column, self._rank_cell_value)
            case "one_value", str():
                return _Ranking("The rows with the commonest value", column, self._rank_commonest)
            case "sign", str():
                return _Ranking("The rows with the unusual sign", column, self._rank_signs)
            case "shape", str():
                return _Ranking("The rows as they came", column, _rank_equally)
            case _:
                return None

    def iter_accepted_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the accepted rows of the anomaly's stores, with their file names and amounts."""
        stores = self.anomaly.stores
        store_column = self.contract.roles.store
        for delivery_result in self.result.delivery_results:
            if stores and not delivery_result.counts["store"].is_in(stores).any():
                continue
            file_name = pl.lit(delivery_result.summary["file"]).alias(dq_columns.FILE)
            for rows in delivery_result.iter_accepted_rows(with_amounts=True):
                if stores and store_column:
                    rows = rows.filter(_get_text(rows, store_column).is_in(stores))
                if not self.contract.roles.price_column:
                    rows = rows.drop(dq_columns.AMOUNT)
                yield rows.with_columns(file_name)

    def _get_quantities(self, rows: pl.DataFrame) -> pl.Series:
        column = self.contract.roles.quantity
        return _get_column(rows, column).cast(pl.Float64) if column else _rank_equally(rows)

    def _rank_by_amount(self, rows: pl.DataFrame) -> pl.Series:
        return _get_column(rows, dq_columns.AMOUNT).cast(pl.Float64).abs()

    def _rank_voids(self, rows: pl.DataFrame) -> pl.Series:
        return _rank_matches(match_any_marker(self.contract.voids, rows, self.contract))

    def _rank_discounts(self, rows: pl.DataFrame) -> pl.Series:
        discounts = _get_column(rows, self.contract.roles.discount).cast(pl.Float64)
        return discounts.abs().replace(0, None)

    def _rank_returns(self, rows: pl.DataFrame) -> pl.Series:
        amounts = _get_column(rows, dq_columns.AMOUNT).cast(pl.Float64)
        is_return = (amounts < 0) | match_any_marker(self.contract.returns, rows, self.contract)
        return amounts.abs().set(~is_return.fill_null(False), None)

    def _rank_latest_first(self, rows: pl.DataFrame) -> pl.Series:
        time_column = self.contract.roles.time
        if not time_column:
            return rows[dq_columns.LINE].cast(pl.Float64)
        return _get_column(rows, time_column).to_physical().cast(pl.Float64)

    def _rank_earliest_first(self, rows: pl.DataFrame) -> pl.Series:
        return -self._rank_latest_first(rows)

    def _rank_by_gap(self, rows: pl.DataFrame) -> pl.Series:
        """Rank each sale by the longer of the gaps to the store's previous and next sale."""
        stores = _get_column(rows, self.contract.roles.store)
        sales = pl.DataFrame({"time": self._rank_latest_first(rows), "store": stores})
        time = pl.col("time")
        gap = pl.max_horizontal(time.diff(), -time.diff(-1)).over("store", order_by="time")
        return sales.select(gap).to_series()

    def _rank_price_moves(self, rows: pl.DataFrame) -> pl.Series:
        roles = self.contract.roles
        keys = pl.DataFrame({"product": _get_text(rows, roles.product)})
        # A line's total is not a unit price, so without a price role only the product is matched.
        if roles.price:
            keys = keys.with_columns(price=_get_column(rows, roles.price).cast(pl.Float64))
        move = (pl.col("price") / pl.col("usual")).log().abs()
        moves = (
            self._price_counts.filter(pl.col("price") > 0, move > _MIN_PRICE_MOVE)
            .group_by(keys.columns)
            .agg(move=move.max())
        )
        return keys.join(moves, on=keys.columns, how="left", maintain_order="left")["move"]

    def _rank_new_products(self, rows: pl.DataFrame) -> pl.Series:
        new_prices = self._price_counts.filter(pl.col("why").is_in([NEW_PRODUCT, IMPLAUSIBLE]))
        products = _get_text(rows, self.contract.roles.product)
        return _rank_matches(products.is_in(new_prices["product"].implode()))

    def _rank_empty_cells(self, rows: pl.DataFrame) -> pl.Series:
        return _rank_matches(_get_column(rows, self.anomaly.column).is_null())

    def _rank_cell_value(self, rows: pl.DataFrame) -> pl.Series:
        return _rank_matches(_get_text(rows, self.anomaly.column) == self.anomaly.cell_value)

    def _rank_commonest(self, rows: pl.DataFrame) -> pl.Series:
        values = _get_text(rows, self.anomaly.column)
        return _rank_matches(values.is_in(self._commonest_value.implode()))

    def _rank_signs(self, rows: pl.DataFrame) -> pl.Series:
        series = self.anomaly.series
        is_negative = _get_column(rows, self.anomaly.column) < 0
        has_fewer_negatives = series and series.low is not None and series.values[-1] < series.low
        return _rank_matches(~is_negative if has_fewer_negatives else is_negative)

    @cached_property
    def _price_counts(self) -> pl.DataFrame:
        return self.result.get_price_counts()

    @cached_property
    def _commonest_value(self) -> pl.Series:
        values = [_get_text(rows, self.anomaly.column) for rows in self.iter_accepted_rows()]
        return pl.concat(values).drop_nulls().mode().sort().head(1)


def _get_column(rows: pl.DataFrame, column: str | None) -> pl.Series:
    """Return the values of `column`, or nulls if the file lacks it."""
    if column and column in rows:
        return rows[column].alias("")
    return _rank_equally(rows).clear(rows.height)


def _get_text(rows: pl.DataFrame, column: str | None) -> pl.Series:
    return _get_column(rows, column).cast(pl.String)


def _rank_equally(rows: pl.DataFrame) -> pl.Series:
    return pl.ones(rows.height, eager=True)


def _rank_matches(is_match: pl.Series) -> pl.Series:
    """Give the matching rows an equal rank, and the others none."""
    return pl.ones(len(is_match), eager=True).set(~is_match.fill_null(False), None)
