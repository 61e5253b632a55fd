"""Suggests a value for a failing cell, but only where exactly one value is likely."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

import polars as pl

from kiosko_dq.pricing.baseline import PERIOD_KEY, is_in_period
from kiosko_dq.pricing.price_book import STORE_SEPARATOR, PriceBook
from kiosko_dq.rules.outcomes import format_rule_code
from kiosko_dq.ruleset.rule_set import RuleSet
from kiosko_dq.table import dq_columns
from kiosko_dq.table.table import normalize_column_name
from kiosko_dq.validation.result import select_source_columns

_MIN_DOMINANT_PRICE_SHARE = 0.8
"""A product has one dominant price if at least this share of its rows were at that price."""
_TYPO_CODE_LENGTHS = range(3, 41)
"""A shorter code is one edit away from too many others, and a longer value is free text."""
_DECIMAL_SHIFTS = (-3, -2, -1, 1, 2, 3)
_PRICE_FAILURE_KINDS = {"price", "missing", "unparseable"}
_INSIGNIFICANT_CHARACTERS = r"^0+|[\W_]"

_Annotations = dict[str, Any]
"""The `dq_` columns of one flagged row."""


@dataclass(frozen=True)
class Suggestion:
    """A value for one cell, with the reason to believe it."""

    row_index: int
    column: str
    """The column's name, as the row's file spells it."""
    text: str
    reason: str


def suggest_patches(
    rows: pl.DataFrame, rule_set: RuleSet, price_book: PriceBook
) -> list[Suggestion]:
    """Return the suggestions for the failing cells of the flagged `rows`."""
    row_cells = select_source_columns(rows).to_dicts()
    row_annotations = pl.DataFrame(
        [column for column in rows if dq_columns.is_dq_column(column.name)]
    ).to_dicts()
    suggester = _Suggester(rule_set, price_book)
    return [
        Suggestion(row_index, column, candidate.text, candidate.reason)
        for row_index, cells in enumerate(row_cells)
        for column, candidate in suggester.iter_candidates(cells, row_annotations[row_index])
    ]


def find_nearest_codes(value: str, known_codes: pl.Series) -> list[str]:
    """Return the `known_codes` that differ from `value` only in case, punctuation or leading zeros.

    If there are none, return those that are one insertion, deletion, substitution or
    transposition away.
    """
    normalized_codes = known_codes.str.to_lowercase().str.replace_all(_INSIGNIFICANT_CHARACTERS, "")
    normalized_value = re.sub(_INSIGNIFICANT_CHARACTERS, "", value.lower())
    equivalent_codes = known_codes.filter(normalized_codes == normalized_value)
    if len(equivalent_codes) or len(value) not in _TYPO_CODE_LENGTHS:
        return equivalent_codes.to_list()
    return known_codes.filter(known_codes.str.contains(_build_typo_pattern(value))).to_list()


def _build_typo_pattern(value: str) -> str:
    """Return a regular expression for the texts that are one edit away from `value`."""
    # Each character is written as a code point, so that none has a meaning in the pattern.
    characters = [rf"\x{{{ord(character):x}}}" for character in value]
    variants = [[*characters, "."]]
    for index, character in enumerate(characters):
        before = characters[:index]
        after = characters[index + 1 :]
        variants.append([*before, ".?", *after])
        variants.append([*before, ".", character, *after])
        variants.append([*before, *after[:1], character, *after[1:]])
    alternatives = "|".join("".join(variant) for variant in variants)
    return f"(?i)^(?:{alternatives})$"


class _Candidate(NamedTuple):
    text: str
    reason: str


@dataclass(frozen=True)
class _Suggester:
    """Finds the candidates for one row at a time, and caches the normal prices that it reads."""

    rule_set: RuleSet
    price_book: PriceBook
    _price_cache: dict[tuple[str, date], dict[float, int]] = field(default_factory=dict)

    def iter_candidates(
        self, cells: dict[str, str | None], annotations: _Annotations
    ) -> Iterator[tuple[str, _Candidate]]:
        """Yield each failing column of the row, as its file spells it, that has a candidate."""
        contract = self.rule_set.contract
        references = self.rule_set.effective_references
        rule_codes = annotations[dq_columns.RULES].split("|")
        file_names = {
            normalize_column_name(name): name for name, cell in cells.items() if cell is not None
        }
        for name, column in contract.columns.items():
            file_name = file_names.get(normalize_column_name(name))
            if not file_name:
                continue
            code_suffix = format_rule_code("", name)
            failed_kinds = {
                code.partition(":")[0] for code in rule_codes if code.endswith(code_suffix)
            }
            value = (cells[file_name] or "").strip()
            candidate = None
            if "orphan" in failed_kinds and name in references:
                candidate = self._suggest_code(name, value, references[name].values, annotations)
            elif "allowed" in failed_kinds and column.allowed:
                candidate = self._suggest_code(name, value, pl.Series(column.allowed), annotations)
            elif name == contract.roles.price_column and failed_kinds & _PRICE_FAILURE_KINDS:
                candidate = self._suggest_price(annotations)
            if candidate:
                yield file_name, candidate

    def _suggest_code(
        self, column: str, value: str, known_codes: pl.Series, annotations: _Annotations
    ) -> _Candidate | None:
        codes = find_nearest_codes(value, known_codes)
        reason = "the nearest known value"
        if len(codes) > 1 and column == self.rule_set.contract.roles.product:
            price = annotations[dq_columns.PRICE]
            codes = [code for code in codes if price in self._get_normal_prices(code, annotations)]
            reason = "the nearest known code that sells at this price"
        return _Candidate(codes[0], reason) if len(codes) == 1 else None

    def _suggest_price(self, annotations: _Annotations) -> _Candidate | None:
        product = annotations[dq_columns.PRODUCT]
        price = annotations[dq_columns.PRICE]
        if product is None or product in self.price_book.open_priced:
            return None
        row_counts = dict(self._get_normal_prices(product, annotations))
        # Where prices only warn, the flagged price has itself joined the baseline since.
        row_counts.pop(price, None)
        unshifted_prices = [
            normal_price
            for normal_price in row_counts
            for shift in _DECIMAL_SHIFTS
            if price and round(normal_price * 10**shift, 6) == price
        ]
        min_row_count = _MIN_DOMINANT_PRICE_SHARE * sum(row_counts.values())
        dominant_prices = [
            normal_price for normal_price, count in row_counts.items() if count >= min_row_count
        ]
        likely_prices = unshifted_prices or dominant_prices
        if len(likely_prices) != 1:
            return None
        cell_value = likely_prices[0]
        if not self.rule_set.contract.roles.price:
            # The cell holds the line's total, so the unit price is scaled to the quantity.
            line_amount = annotations[dq_columns.AMOUNT]
            if not (price and line_amount):
                return None
            cell_value = round(cell_value * line_amount / price, 2)
        reason = "a slipped decimal point" if unshifted_prices else "the product's normal price"
        return _Candidate(_format_cell_value(cell_value), reason)

    def _get_normal_prices(self, product: str, annotations: _Annotations) -> dict[float, int]:
        """Return the row count of each normal price of `product`, in the row's store and day."""
        baseline = self.price_book.baseline
        day = annotations[dq_columns.DAY]
        store_key = f"{annotations[dq_columns.STORE]}{STORE_SEPARATOR}{product}"
        product_key = store_key if store_key in baseline.periods["product"] else product
        if (product_key, day) not in self._price_cache:
            normal_prices = (
                baseline.periods.filter(product=product_key)
                .select(*PERIOD_KEY, "until", day=pl.lit(day, pl.Date))
                .filter(is_in_period())
                .join(baseline.prices.filter("normal"), on=PERIOD_KEY, nulls_equal=True)
            )
            self._price_cache[product_key, day] = dict(normal_prices["price", "rows"].iter_rows())
        return self._price_cache[product_key, day]


def _format_cell_value(amount: float) -> str:
    """Return `amount` with two decimals, or with more where it has them."""
    return f"{amount:.2f}" if round(amount, 2) == amount else f"{amount:f}".rstrip("0")
