"""Matches the columns of a file to the columns of a contract."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kiosko_dq.contract.model import Contract
from kiosko_dq.errors import ContractError
from kiosko_dq.table.table import Table, normalize_column_name

_DATE_COLUMN_PATTERN = re.compile("date|day|datum|fecha")
_TIME_COLUMN_PATTERN = re.compile("time|hour|zeit|hora|heure")
_MAX_LISTED_COLUMNS = 12
# Any sales export has a product, a quantity and a price, so one signal does not identify a source.
_MIN_SIMILARITY_SIGNALS = 2


@dataclass(frozen=True)
class ColumnMatch:
    """The correspondence between the columns of one file and those of a contract."""

    file_names: dict[str, str]
    """Maps each contract column that the file has to the file's name for it."""
    time_of_day_columns: dict[str, str]
    """Maps each timestamp that the file splits in two to the file's time-of-day column."""
    missing: list[str]
    """The required contract columns that the file lacks."""
    repeated: list[str]
    """The contract columns that the file's header has more than once."""
    unexpected: list[str]
    """The file's columns that the contract lacks."""
    used_aliases: dict[str, str]
    """Maps each of the file's columns that matched by an alias to the contract's name for it."""

    @property
    def is_complete(self) -> bool:
        """Whether the file has some contract column, and every required one."""
        return bool(self.file_names) and not self.missing

    def list_problems(self) -> list[str]:
        """Return the reasons why the file cannot be validated at all."""
        problems = [f"The column {name} appears more than once." for name in self.repeated]
        unexpected_names = ", ".join(self.unexpected[:_MAX_LISTED_COLUMNS])
        if not self.file_names:
            problems.append(
                "None of the contract's columns is in the file, so it may be the wrong file. "
                f"Its columns are: {unexpected_names}."
            )
        elif self.missing:
            problem = f"Required columns are missing: {', '.join(self.missing)}."
            if self.unexpected:
                problem += f" The file has instead: {unexpected_names}."
            problems.append(problem)
        return problems


class _MatchScore(NamedTuple):
    """How well a contract fits a file. The greater tuple is the better fit."""

    is_similar: bool
    is_complete: bool
    net_matched_count: int


def match_columns(table: Table, contract: Contract) -> ColumnMatch:
    """Match the columns of `table` to those of `contract`, ignoring case, spacing and order.

    A contract column matches by its name, or else by the first of its aliases that the file has.
    """
    file_name_by_key = index_column_names(table.column_names)
    file_names = {}
    for name, column in contract.columns.items():
        keys = map(normalize_column_name, (name, *column.aliases))
        if file_name := next(filter(None, map(file_name_by_key.get, keys)), None):
            file_names[name] = file_name
    used_aliases = {
        file_name: name
        for name, file_name in file_names.items()
        if normalize_column_name(file_name) != normalize_column_name(name)
    }
    time_of_day_columns = {
        name: file_names[column.time_from]
        for name, column in contract.columns.items()
        if name in file_names and column.time_from in file_names
    }
    time_name = contract.roles.time
    if (
        time_name
        and contract.columns[time_name].type == "timestamp"
        and time_name not in time_of_day_columns
        and (parts := _find_split_timestamp(table, file_names, time_name))
    ):
        file_names[time_name], time_of_day_columns[time_name] = parts

    used_names = {*file_names.values(), *time_of_day_columns.values()}
    header_counts = Counter(map(normalize_column_name, table.header))
    return ColumnMatch(
        file_names=file_names,
        time_of_day_columns=time_of_day_columns,
        missing=[
            name
            for name, column in contract.columns.items()
            if column.required and name not in file_names
        ],
        repeated=[
            name
            for name, file_name in file_names.items()
            if header_counts[normalize_column_name(file_name)] > 1
            and f"{name} (2)" not in contract.columns
        ],
        unexpected=[name for name in table.column_names if name not in used_names],
        used_aliases=used_aliases,
    )


def index_column_names(column_names: Sequence[str]) -> dict[str, str]:
    """Map each normalized name to the first of `column_names` that normalizes to it."""
    return {normalize_column_name(name): name for name in reversed(column_names)}


def find_column_name(contract: Contract, name: str) -> str | None:
    """Return the contract column that has `name` as its name or as an alias, in any spelling."""
    key = normalize_column_name(name)
    for column_name, column in contract.columns.items():
        if key in map(normalize_column_name, (column_name, *column.aliases)):
            return column_name
    return None


def resolve_column_name(contract: Contract, name: str) -> str:
    """Return `find_column_name` of `name`, or raise if the contract has no such column."""
    if column_name := find_column_name(contract, name):
        return column_name
    raise ContractError(
        f"The contract has no column {name}. It has: {', '.join(contract.columns)}."
    )


def find_best_contracts(table: Table, contracts: Iterable[Contract]) -> list[Contract]:
    """Return the contracts that fit `table` best, all of them equally well.

    If no contract fits completely, the closest one that shares most columns is returned, so
    that validation can name the missing columns.
    """
    scored = [(_score_match(table, contract), contract) for contract in contracts]
    best_score = max((score for score, _ in scored), default=None)
    return [contract for score, contract in scored if score == best_score and score.is_similar]


def _score_match(table: Table, contract: Contract) -> _MatchScore:
    column_match = match_columns(table, contract)
    matched_count = len(column_match.file_names)
    covers_most_of_contract = matched_count * 2 > len(contract.columns)
    covers_half_of_file = matched_count * 2 >= len(table.column_names)
    signals = [covers_most_of_contract, covers_half_of_file, column_match.is_complete]
    return _MatchScore(
        is_similar=signals.count(True) >= _MIN_SIMILARITY_SIGNALS,
        is_complete=column_match.is_complete,
        net_matched_count=matched_count - len(column_match.unexpected),
    )


def _find_split_timestamp(
    table: Table, file_names: dict[str, str], time_name: str
) -> tuple[str, str] | None:
    """Return the file's date and time-of-day columns, if it splits `time_name` in two."""
    unmatched_keys = {
        name: normalize_column_name(name)
        for name in table.column_names
        if name not in file_names.values()
    }
    date_columns = [
        name for name, key in unmatched_keys.items() if _DATE_COLUMN_PATTERN.search(key)
    ]
    time_columns = [
        name
        for name, key in unmatched_keys.items()
        if _TIME_COLUMN_PATTERN.search(key) and name not in date_columns
    ]
    if len(time_columns) != 1:
        return None
    if time_name in file_names:
        # Beside a complete timestamp, another time column can mean anything.
        if _has_time_of_day(table, file_names[time_name]):
            return None
        return file_names[time_name], time_columns[0]
    if len(date_columns) == 1:
        return date_columns[0], time_columns[0]
    return None


def _has_time_of_day(table: Table, column_name: str) -> bool:
    first_block = next(table.iter_blocks(), table.make_empty_block())
    return first_block.get_column(column_name).values.str.contains(":", literal=True).any()
