"""Finds the sales that a later file sends again, and the `load_mode` that suits such files."""

from collections.abc import Iterable

import polars as pl

from kiosko_dq.contract.model import Key, LoadMode, Roles
from kiosko_dq.profiling.column_names import has_meaning
from kiosko_dq.profiling.dataset import Dataset
from kiosko_dq.profiling.key_check import build_value_id_frame
from kiosko_dq.profiling.time_summary import find_time_of_day_column

# Below this ratio, matching rows are a coincidence between two tills, or a few resent lines.
_MIN_OVERLAP_RATIO = 0.8
_MIN_OVERLAPPING_ROWS = 3


def build_scope_frame(dataset: Dataset, roles: Roles) -> pl.DataFrame:
    """Return each row's `per_store`, `per_day` and `per_file` scope, as far as the roles allow.

    A line with no store or no time takes that of the line above it.
    """
    scopes = {}
    if roles.store:
        stores = pl.Series(dataset.columns[roles.store].get_value_ids())
        scopes["per_store"] = stores.replace(0, None).forward_fill()
    if roles.time:
        times = dataset.columns[roles.time].get_typed_rows()
        scopes["per_day"] = times.cast(pl.Date).forward_fill()
    return pl.DataFrame(scopes | {"per_file": dataset.file_indexes})


def find_resent_ids(dataset: Dataset, roles: Roles, id_names: Iterable[str]) -> pl.Series:
    """Return whether each row is a version of a sale that an earlier file has under its id.

    An id that comes again for another sale, as after a counter's restart, is not resent.
    """
    id_names = list(id_names)
    if len(dataset.tables) == 1:
        return pl.repeat(False, len(dataset), eager=True)
    scopes = build_scope_frame(dataset, roles).drop("per_file")
    has_known_id = _is_in_earlier_file(dataset, _get_value_ids(dataset, id_names).hstack(scopes))
    sale_names = [*id_names, *_list_invariant_columns(dataset, roles)]
    is_resent = _is_in_earlier_file(dataset, _get_value_ids(dataset, sale_names))
    return is_resent & (is_resent.sum() >= _MIN_OVERLAP_RATIO * int(has_known_id.sum()))


def find_repeated_rows(dataset: Dataset, roles: Roles, key: Key | None) -> pl.Series:
    """Return whether each row is a further copy or version of a sale, which counts only once."""
    if key and not key.per_file:
        ids = _get_value_ids(dataset, key.columns)
        is_complete = ids.select(pl.all_horizontal(pl.all() > 0)).to_series()
        scopes = build_scope_frame(dataset, roles)
        ids = ids.hstack(scopes.select(name for name in scopes.columns if getattr(key, name)))
        return is_complete & ids.select(~pl.struct(pl.all()).is_last_distinct()).to_series()
    return _find_resent_lines(dataset, roles)


def infer_load_mode(dataset: Dataset, roles: Roles, key: Key | None) -> LoadMode:
    """Propose `merge` if later files change keyed rows, and `replace` if they repeat whole days."""
    if len(dataset.tables) == 1:
        return "append"
    if key and not key.per_file:
        compared_names = [name for name in dataset.columns if name not in key.resend_may_change]
        is_unchanged = _is_in_earlier_file(dataset, _get_value_ids(dataset, compared_names))
        if (find_resent_ids(dataset, roles, key.columns) & ~is_unchanged).any():
            return "merge"
    return "replace" if roles.time and _has_repeated_partitions(dataset, roles) else "append"


def _has_repeated_partitions(dataset: Dataset, roles: Roles) -> bool:
    """Return whether a file that shares a store's day with an earlier one repeats its rows."""
    scopes = build_scope_frame(dataset, roles)
    partition_names = scopes.drop("per_file").columns
    counts = (
        scopes.with_columns(is_resent=_find_resent_lines(dataset, roles))
        .group_by(scopes.columns)
        .agg(row_count=pl.len(), resent_count=pl.col("is_resent").sum())
        .sort("per_file")
        .with_columns(earlier_count=pl.col("row_count").shift().over(partition_names))
        .drop_nulls("earlier_count")
    )
    # The first day of a rolling window may be cut short, so the smaller count is the measure.
    shared_count = counts.select(pl.min_horizontal("row_count", "earlier_count").sum()).item()
    is_mostly_whole = counts["row_count"].sum() * 2 > counts["earlier_count"].sum()
    min_count = max(_MIN_OVERLAPPING_ROWS, _MIN_OVERLAP_RATIO * shared_count)
    return bool(is_mostly_whole and counts["resent_count"].sum() >= min_count)


def _find_resent_lines(dataset: Dataset, roles: Roles) -> pl.Series:
    """Return whether an earlier file has each row's sale, counting equal lines one for one."""
    # With neither an order nor a time of day, equal lines are usually different sales.
    if len(dataset.tables) == 1 or not (roles.order or _has_time_of_day(dataset, roles)):
        return pl.repeat(False, len(dataset), eager=True)
    names = [*filter(None, dict(roles).values()), *_list_invariant_columns(dataset, roles)]
    lines = _get_value_ids(dataset, names)
    occurrences = lines.with_columns(file=dataset.file_indexes).select(
        occurrence=pl.int_range(pl.len()).over(*lines.columns, "file")
    )
    return _is_in_earlier_file(dataset, lines.hstack(occurrences))


def _list_invariant_columns(dataset: Dataset, roles: Roles) -> list[str]:
    """Return the columns on which two versions of one sale agree."""
    names = [roles.store, roles.time]
    names += [name for name in dataset.columns if has_meaning(name, "till")]
    if time_of_day := find_time_of_day_column(dataset, roles.time):
        names.append(time_of_day.name)
    if not _has_time_of_day(dataset, roles):
        # A date alone cannot tell two tills apart, so the content must agree too.
        content_names = [roles.product, roles.quantity, roles.price_column]
        names += content_names if any(content_names) else dataset.columns
    return [name for name in names if name]


def _has_time_of_day(dataset: Dataset, roles: Roles) -> bool:
    if roles.time is None:
        return False
    is_timestamp = dataset.columns[roles.time].type == "timestamp"
    return is_timestamp or find_time_of_day_column(dataset, roles.time) is not None


def _get_value_ids(dataset: Dataset, names: Iterable[str]) -> pl.DataFrame:
    return build_value_id_frame([dataset.columns[name] for name in dict.fromkeys(names)])


def _is_in_earlier_file(dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    first_file = pl.col("file").min().over(rows.columns)
    with_files = rows.with_columns(file=dataset.file_indexes)
    return with_files.select(pl.col("file") > first_file).to_series()
