"""Builds the flagged rows of a batch: those that are quarantined or that fail any rule.

A flagged row has its cells as text, and these columns:

- From `build_row_flags`, which reads no cells: `dq_rules` (the codes of the failed rules),
  `dq_held` (whether it is quarantined), `dq_store`, `dq_day`, `dq_sale_day`, `dq_product`,
  `dq_price`, `dq_reference`, `dq_amount` and `dq_money` (the impact of a flagged price).
- From `iter_explained_rows`: `dq_line`, `dq_reasons` and `dq_text` (a malformed line's text).
"""

from collections.abc import Callable, Iterator

import polars as pl

from kiosko_dq.deduplication.match_types import IS_CONFLICT, Match
from kiosko_dq.pricing import accuracy
from kiosko_dq.rules.outcomes import Rule, merge_failures
from kiosko_dq.rules.sales import to_amount_series
from kiosko_dq.table import dq_columns
from kiosko_dq.table.parallel import map_in_parallel
from kiosko_dq.table.table import Block
from kiosko_dq.validation.batch import BatchValidation
from kiosko_dq.validation.row_outcomes import RowOutcomes
lazy from kiosko_dq.patches.patch_file import UNCHECKED_CODE

BLOCKED_CODE = "blocked"
"""The code of a row that is quarantined only because its whole delivery is blocked."""
_PRICE_CAUSES = {
    accuracy.DECIMAL_SHIFT: ", as if the decimal point had slipped",
    accuracy.IMPLAUSIBLE: ", far outside all that this source has charged",
    accuracy.MARKED_WRONG: ", which has been marked wrong",
}
_MAX_THOUSANDS_SEPARATORS = 3


def build_row_flags(validation: BatchValidation) -> pl.DataFrame:
    """Return each flagged `row`, its delivery's index as `part`, and its flag columns."""
    statistics = validation.statistics
    is_quarantined = validation.is_quarantined
    has_failed = merge_failures(validation.rule_outcomes.values(), statistics.row_count)
    rows = (has_failed | is_quarantined).arg_true()
    row_indexes = rows.to_numpy()

    partition_indexes = validation.partitions.row_codes[row_indexes]
    partitions = validation.counts.select("part", "store", "day", "sale_day")[partition_indexes]
    entry_indexes = validation.prices.entry_index_by_row[row_indexes]
    prices = validation.prices.entries.select("product", "price", "reference_price")[entry_indexes]
    amounts = to_amount_series(statistics.sales.get_amounts(row_indexes))
    columns = {
        "row": rows,
        "part": partitions["part"],
        dq_columns.RULES: _format_rule_codes(validation, rows, partitions["part"]),
        dq_columns.QUARANTINE_FLAG: is_quarantined[rows],
        dq_columns.STORE: partitions["store"],
        dq_columns.DAY: partitions["day"],
        dq_columns.SALE_DAY: partitions["sale_day"],
        dq_columns.PRODUCT: prices["product"],
        dq_columns.PRICE: prices["price"],
        dq_columns.REFERENCE_PRICE: prices["reference_price"],
        dq_columns.AMOUNT: amounts.round(6),
        dq_columns.PRICE_IMPACT: _look_up_rows(rows, validation.row_outcomes.price_impacts)[
            "money"
        ],
    }
    return pl.DataFrame(columns).sort("part", maintain_order=True)


def iter_explained_rows(
    validation: BatchValidation, row_flags: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield `row_flags`, some rows of `build_row_flags`, with their cells, lines and reasons.

    A malformed line's cells are empty, because its text split into columns could look valid.
    """
    typed_table = validation.statistics.typed_table
    table = typed_table.table

    def explain_block(block: Block) -> pl.DataFrame:
        flags = row_flags.slice(block.first_row, len(block))
        raw_text = _look_up_rows(flags["row"], table.malformed_rows)["text"]
        cells = block.to_frame(table.column_names)
        # Fields that only an order's first line has are copied, so that each row stands alone.
        for name, order_field in typed_table.order_fields.items():
            order_values = order_field.gather_rows(flags["row"])
            has_own_value = cells[name].str.strip_chars() != ""
            keeps_cell = has_own_value | order_values.is_null() | raw_text.is_not_null()
            cells = cells.with_columns(cells[name].zip_with(keeps_cell, order_values))
        explanations = [
            block.get_line_numbers(),
            _format_reasons(validation.row_outcomes, flags["row"]),
            raw_text.alias(dq_columns.RAW_TEXT),
        ]
        return cells.hstack([*explanations, *flags.drop("row", "part")])

    return map_in_parallel(explain_block, table.iter_selected_blocks(row_flags["row"]))


def format_price_column(value: pl.Expr) -> pl.Expr:
    """Format prices with two decimals, or up to four where they are not zero."""
    return value.round(4).cast(pl.String).str.replace(r"\.(\d)$", ".${1}0")


def format_deviation_column(price: pl.Expr, reference: pl.Expr) -> pl.Expr:
    """Format the deviation of `price` from `reference`, such as `+4,900%, 50× the price`."""
    ratio = price / reference
    percentage = ((ratio - 1).abs() * 100).round(1).cast(pl.String).str.strip_suffix(".0")
    for _ in range(_MAX_THOUSANDS_SEPARATORS):
        percentage = percentage.str.replace(r"^(\d+)(\d{3})", "${1},${2}")
    multiple = ratio.round(1).cast(pl.String).str.strip_suffix(".0")
    return pl.concat_str(
        pl.when(ratio >= 1).then(pl.lit("+")).otherwise(pl.lit("-")),
        percentage,
        pl.lit("%"),
        pl.when(ratio >= 2).then(pl.format(", {}× the price", multiple)).otherwise(pl.lit("")),
    )


def _look_up_rows(rows: pl.Series, frame: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `frame` for each of `rows`, or nulls where it lacks that `row`."""
    return rows.to_frame("row").join(frame, on="row", how="left", maintain_order="left")


def _iter_failed_rules(
    row_outcomes: RowOutcomes, rows: pl.Series
) -> Iterator[tuple[Rule, pl.Series]]:
    """Yield each rule that any of `rows` fails, with its outcome for them. Warnings come last."""
    outcomes = row_outcomes.rule_outcomes
    for rule in sorted(outcomes, key=lambda rule: rule.action == "warn"):
        if outcomes[rule].any() and (has_failed := outcomes[rule].gather(rows)).any():
            yield rule, has_failed


def _format_rule_codes(
    validation: BatchValidation, rows: pl.Series, delivery_indexes: pl.Series
) -> pl.Series:
    """Return the `dq_rules` of each of `rows`."""
    codes = [
        pl.when(has_failed).then(pl.lit(rule.code))
        for rule, has_failed in _iter_failed_rules(validation.row_outcomes, rows)
    ]
    is_unreadable = validation.statistics.read_error is not None
    is_delivery_unchecked = [
        is_unreadable
        or any(
            finding.rule == "unexpected_column" and finding.action == "fail"
            for finding in delivery.findings
        )
        for delivery in validation.delivery_findings
    ]
    is_unchecked = pl.Series(is_delivery_unchecked).gather(delivery_indexes)
    codes.append(pl.when(is_unchecked).then(pl.lit(UNCHECKED_CODE)))
    joined_codes = pl.concat_str(codes, separator="|", ignore_nulls=True)
    return pl.select(joined_codes.replace("", BLOCKED_CODE)).to_series()


def _format_reasons(row_outcomes: RowOutcomes, rows: pl.Series) -> pl.Series:
    """Return the `dq_reasons` of each of `rows`."""
    # A column of nulls gives the result its length when no rule has failed.
    reasons = [pl.lit(pl.Series(dtype=pl.String).clear(len(rows)))]
    for rule, has_failed in _iter_failed_rules(row_outcomes, rows):
        reason = pl.lit(rule.reason)
        if rule.kind in _REASON_BUILDERS:
            details, expression = _REASON_BUILDERS[rule.kind](row_outcomes, rule)
            reason = pl.lit(_look_up_rows(rows, details).select(expression).to_series())
        reasons.append(pl.when(has_failed).then(reason))
    joined_reasons = pl.concat_str(reasons, separator="; ", ignore_nulls=True)
    joined_reasons = joined_reasons.replace("", "the whole file is blocked")
    return pl.select(joined_reasons.alias(dq_columns.REASONS)).to_series()


_DetailedReason = tuple[pl.DataFrame, pl.Expr]
"""A frame with a `row` column, and an expression over it that gives each row's reason."""


def _build_price_reason(row_outcomes: RowOutcomes, rule: Rule) -> _DetailedReason:
    prices = row_outcomes.prices
    rows = row_outcomes.price_impacts["row"]
    details = prices.entries[prices.entry_index_by_row[rows.to_numpy()]].with_columns(rows)

    subject = rule.column if row_outcomes.contract.roles.price else f"{rule.column} for one unit"
    price = format_price_column(pl.col("price"))
    reference = format_price_column(pl.col("usual"))
    nearest_normal = format_price_column(pl.col("reference_price"))
    deviation = format_deviation_column(pl.col("price"), pl.col("usual"))
    deviation = deviation.str.replace("×", " times", literal=True)
    nearest_clause = pl.when(nearest_normal != reference).then(
        " and a nearest normal price of " + nearest_normal
    )
    comparison = " against a reference of " + reference + " (" + deviation + ")"
    comparison += nearest_clause.fill_null("")
    cause = pl.col("why").replace_strict(_PRICE_CAUSES, default="")
    return details, f"{subject} is " + price + comparison.fill_null("") + cause


def _build_malformed_reason(row_outcomes: RowOutcomes, rule: Rule) -> _DetailedReason:
    return row_outcomes.statistics.table.malformed_rows, pl.col("reason")


def _build_duplicate_reason(row_outcomes: RowOutcomes, rule: Rule) -> _DetailedReason:
    """Add the line and file of the copy that is kept, where there is one."""
    resolution = row_outcomes.resolution
    matches = [match for match, match_rule in resolution.rules.items() if match_rule == rule]
    details = resolution.rows.filter(pl.col("match").is_in(matches)).unique("row", keep="first")
    if matches == [Match.SUSPECTED]:
        # A row that is also in a conflict has that as its reason.
        details = details.join(resolution.rows.filter(IS_CONFLICT), "row", "anti")
    details = details.with_columns(reason=pl.lit(rule.reason))
    reason = pl.col("reason")
    if matches == [Match.OMISSION]:
        return details, reason
    location = pl.format("line {}", "original_line")
    stored_rows = row_outcomes.history.candidate_rows
    if stored_rows.height:
        stored_locations = stored_rows.select(dq_columns.LINE, dq_columns.FILE)
        details = details.hstack(stored_locations[details["stored"]])
        stored_location = pl.format("line {} of {}", dq_columns.LINE, dq_columns.FILE)
        location = pl.coalesce(stored_location, dq_columns.FILE, location)
    if rule.kind == "collision":
        return details, reason + (" on " + location).fill_null("") + " (a collision)"
    return details, reason + (": it repeats " + location).fill_null("")


def _build_repeated_key_reason(row_outcomes: RowOutcomes, rule: Rule) -> _DetailedReason:
    """Give this general reason only to the copy that has no more specific one."""
    resolution = row_outcomes.resolution
    repeated_rows = resolution.repeated_rows.unique().to_frame("row")
    kept_rows = repeated_rows.join(resolution.rows, "row", "anti")
    return kept_rows.with_columns(reason=pl.lit(rule.reason)), pl.col("reason")


_REASON_BUILDERS: dict[str, Callable[[RowOutcomes, Rule], _DetailedReason]] = {
    "price": _build_price_reason,
    "malformed": _build_malformed_reason,
    "resend": _build_duplicate_reason,
    "duplicated_batch": _build_duplicate_reason,
    "collision": _build_duplicate_reason,
    "correction": _build_duplicate_reason,
    "repeated_key": _build_repeated_key_reason,
    "identical_rows": _build_repeated_key_reason,
}
