"""Picks the files of one shape, because a contract for orders and their lines would be neither."""

from collections.abc import Sequence

from kiosko_dq.profiling.profile import Profile, profile_tables
from kiosko_dq.table.table import Table, normalize_column_name

# An export may gain or lose a few columns. Two tables that share fewer than this are unrelated.
_MIN_SHARED_COLUMN_RATIO = 2 / 3


def select_main_shape(profile: Profile) -> Profile:
    """Return the profile of those files that share their columns and best describe a sale."""
    groups = _group_by_shape(profile.tables)
    if len(groups) == 1:
        return profile
    dataset = profile.dataset
    profiles = [
        profile_tables(tables, dataset.read_options, fallback_options=dataset.fallback_options)
        for tables in groups
    ]
    return max(profiles, key=_rank_profile)


def has_same_shape(first: Table, second: Table) -> bool:
    """Return whether two tables share most of their columns."""
    first_names = set(map(normalize_column_name, first.column_names))
    second_names = set(map(normalize_column_name, second.column_names))
    shared_count = len(first_names & second_names)
    return shared_count >= _MIN_SHARED_COLUMN_RATIO * len(first_names | second_names)


def _group_by_shape(tables: Sequence[Table]) -> list[list[Table]]:
    groups: list[list[Table]] = []
    for table in tables:
        group = next((group for group in groups if has_same_shape(group[0], table)), None)
        if group is None:
            groups.append([table])
        else:
            group.append(table)
    return groups


def _rank_profile(profile: Profile) -> tuple[int, ...]:
    """Revenue by day matters most, then the number of roles, and then the number of rows."""
    roles = profile.roles
    role_count = len(roles.model_dump(exclude_none=True))
    has_amount = roles.price_column is not None
    return has_amount and roles.time is not None, has_amount, role_count, profile.rows
