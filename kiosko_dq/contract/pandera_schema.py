"""Compiles a contract to a pandera schema, and runs its column rules through pandera."""

import threading
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context

from kiosko_dq.contract.model import TEMPORAL_TYPES, Column, Contract
from kiosko_dq.table.parser import DTYPES
from kiosko_dq.table.time_zones import load_zone
from kiosko_dq.table.timestamps import parse_dates

# For each bound: its pandera check, and the failure reason for a number and for a date.
_BOUND_CHECKS: dict[str, tuple[Callable[[Any], pa.Check], str, str]] = {
    "min": (pa.Check.ge, "is below", "is before"),
    "max": (pa.Check.le, "is above", "is after"),
    "above": (pa.Check.gt, "is not above", "is not after"),
    "below": (pa.Check.lt, "is not below", "is not before"),
}
# Bounds the memory of each validator's cache on a column of unique values.
_MAX_CACHED_VALUES = 100_000
# pandera registers its back ends on first use, which is not thread-safe.
_PANDERA_LOCK = threading.Lock()


class _ValueRule(NamedTuple):
    """A rule on the values of one column."""

    kind: str
    reason: str
    """The predicate of the failure message, such as "is below 1"."""
    check: pa.Check


class _EagerSchema(pa.DataFrameSchema):
    """A schema that collects a lazy frame, whose values pandera alone would not check."""

    # pandera looks up its back ends by the exact class.
    get_backend = pa.DataFrameSchema.get_backend

    def validate(self, check_obj: Any, *args: Any, **options: Any) -> Any:
        if isinstance(check_obj, pl.LazyFrame):
            return super().validate(check_obj.collect(), *args, **options).lazy()
        return super().validate(check_obj, *args, **options)


def contract_to_pandera_schema(contract: Contract) -> pa.DataFrameSchema:
    """Return a schema for a frame as Polars reads it, or for a frame of accepted rows.

    A rule whose action is `warn` raises a warning instead of an error.
    """
    return _EagerSchema(
        {name: _build_schema_column(contract, name) for name in contract.columns},
        name=contract.name,
        strict=contract.get_action("unexpected_column") == "fail",
        unique=_list_unique_columns(contract),
    )


def get_column_validator(column: Column, time_zone: str) -> ColumnValidator:
    """Return the validator for `column`, which all blocks and files share."""
    return _build_column_validator(column.model_dump_json(), time_zone)


class ColumnValidator:
    """Runs the value rules of one column, and caches the result for each distinct value."""

    def __init__(self, column: Column, time_zone: str) -> None:
        dtype = DTYPES[column.type]
        self._rules = list(_iter_value_rules(column, time_zone))
        checks = [rule.check for rule in self._rules]
        self._schema = pa.DataFrameSchema({"value": pa.Column(dtype, checks)})
        self._cached_values = pl.Series(dtype=dtype)
        self._cached_failures = [pl.Series(dtype=dtype) for _ in self._rules]

    def validate_values(self, values: pl.Series) -> list[tuple[str, str, pl.Series]]:
        """Return each rule's kind, reason and failure mask, which is null for a null value."""
        if not self._rules:
            return []
        with _PANDERA_LOCK:
            failing_values = self._find_failing_values(values)
        return [
            (rule.kind, rule.reason, values.is_in(failures.implode()))
            for rule, failures in zip(self._rules, failing_values, strict=True)
        ]

    def _find_failing_values(self, values: pl.Series) -> list[pl.Series]:
        """Return, for each rule, the values that fail it among `values` and the cached ones."""
        new_values = values.filter(~values.is_in(self._cached_values.implode()))
        if new_values.is_empty():
            return self._cached_failures
        failing_indexes = self._run_checks(new_values)
        failing_values = [
            pl.concat([cached, new_values.gather(indexes)])
            for cached, indexes in zip(self._cached_failures, failing_indexes, strict=True)
        ]
        if len(self._cached_values) + len(new_values) <= _MAX_CACHED_VALUES:
            self._cached_values = pl.concat([self._cached_values, new_values])
            self._cached_failures = failing_values
        return failing_values

    def _run_checks(self, values: pl.Series) -> list[pl.Series]:
        """Return, for each rule, the indexes of the `values` that fail it."""
        cases = pl.DataFrame(schema={"check_number": pl.Int32, "index": pl.Int32})
        try:
            # Environment variables must not be able to turn these checks off.
            with config_context(
                validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA
            ):
                self._schema.validate(values.to_frame("value"), lazy=True)
        except pa.errors.SchemaErrors as errors:
            cases = errors.failure_cases
            if cases["index"].has_nulls():
                raise RuntimeError(f"A column check could not run: {cases}") from errors
        return [cases.filter(check_number=index)["index"] for index in range(len(self._rules))]


@lru_cache(maxsize=256)
def _build_column_validator(column_json: str, time_zone: str) -> ColumnValidator:
    return ColumnValidator(Column.model_validate_json(column_json), time_zone)


def _list_unique_columns(contract: Contract) -> list[str] | None:
    """Return the columns that are unique together in the accepted rows, if there are any."""
    key = contract.key
    if not key or key.per_day or "warn" in map(contract.get_action, ("resend", "collision")):
        return None
    if key.per_store and contract.roles.store:
        return [*key.columns, contract.roles.store]
    return list(key.columns)


def _build_schema_column(contract: Contract, name: str) -> pa.Column:
    column = contract.columns[name]
    roles = contract.roles
    is_amount = name in (roles.quantity, roles.price, roles.total)
    # A rule that applies to some rows only can at most warn about the whole column.
    is_conditional = bool(column.when or (is_amount and (contract.returns or contract.voids)))
    checks = []
    for rule in _iter_value_rules(column, contract.time_zone):
        action = contract.get_action(rule.kind, name)
        if action != "off":
            rule.check.raise_warning = action == "warn" or is_conditional
            checks.append(rule.check)
    # pandera's coercion fails on text timestamps and truncates 1.5 to 1, so those are not coerced.
    is_temporal = column.type in TEMPORAL_TYPES
    if is_temporal:
        checks.append(pa.Check(_is_date_or_timestamp, name="is_a_time"))
    null_actions = {contract.get_action(kind, name) for kind in ("missing", "unparseable")}
    accepts_nulls = bool(column.when or null_actions & {"warn", "off"})
    return pa.Column(
        None if is_temporal else DTYPES[column.type],
        checks=checks,
        coerce=column.type in ("text", "number"),
        nullable=accepts_nulls or not column.required,
        required=column.required,
        description=column.notes,
    )


def _is_date_or_timestamp(data: pa.PolarsData) -> pl.LazyFrame:
    values = data.lazyframe.collect()[data.key]
    if values.dtype.is_temporal():
        return data.lazyframe.select(pl.col(data.key).is_not_null() | True)
    text = values.cast(pl.String).str.strip_chars()
    day_first = parse_dates(text, lambda: "day-first")
    month_first = parse_dates(text, lambda: "month-first")
    is_valid = day_first.is_not_null() | month_first.is_not_null() | text.is_null()
    return pl.LazyFrame({data.key: is_valid})


def _iter_value_rules(column: Column, time_zone: str) -> Iterator[_ValueRule]:
    for key, bound in column.bounds.items():
        build_check, number_reason, date_reason = _BOUND_CHECKS[key]
        reason = date_reason if isinstance(bound, date) else number_reason
        limit: Any = bound
        if column.type == "timestamp" and isinstance(bound, date):
            limit = _to_timestamp_limit(key, bound, time_zone)
        yield _ValueRule("range", f"{reason} {bound}", build_check(limit))
    if column.pattern is not None:
        # pandera's str_matches also compiles the pattern with Python's engine, which differs.
        check = pa.Check(partial(_matches_pattern, f"^(?:{column.pattern})$"), name="matches")
        yield _ValueRule("pattern", f"does not match {column.pattern}", check)
    if column.allowed is not None:
        check = pa.Check.isin(column.parse_allowed_values())
        yield _ValueRule("allowed", "is not an allowed value", check)


def _to_timestamp_limit(key: str, bound: date, time_zone: str) -> datetime:
    """Return the first or last instant of the day `bound`, since a date means its whole day."""
    limit = datetime.combine(bound, time.min, load_zone(time_zone))
    if key in ("max", "above"):
        limit += timedelta(days=1, microseconds=-1)
    return limit.astimezone(UTC)


def _matches_pattern(pattern: str, data: pa.PolarsData) -> pl.LazyFrame:
    return data.lazyframe.select(pl.col(data.key).str.contains(pattern))
