"""Which stored rows a later file withdraws, by the contract's load mode or a person's answer."""

import polars as pl

from kiosko_dq.deduplication.coverage import Coverage
from kiosko_dq.deduplication.match_types import IS_COPY
from kiosko_dq.delivery.history import StoredState

_STORED_ROW = ["part", "stored"]
_PARTITION = ["group", "day"]


def find_merged_rows(versions: pl.DataFrame, is_failed: pl.Series) -> pl.DataFrame:
    """Return `part` and `stored` for the earlier versions of the keys that a batch changes.

    `versions` is from `find_key_versions`. A row that fails a rule and only lacks cells of its
    stored version is a damaged copy of it, and replaces nothing. A row that equals the waiting side
    of a key conflict settles that conflict.
    """
    state = pl.col("state")
    is_in_conflict = (state == StoredState.PENDING) & (~pl.col("agrees")).any().over("row")
    is_current_version = (state != StoredState.REJECTED) & ~is_in_conflict
    is_copy = (pl.col("is_identical") & is_current_version) | (
        pl.col("agrees") & pl.col("is_failed")
    )
    return (
        versions.with_columns(is_failed=is_failed[versions["row"]])
        .with_columns(is_copy=is_copy)
        .filter("is_earlier", ~pl.col("is_copy").any().over("row"))
        .select(_STORED_ROW)
        .unique()
    )


def find_replaced_rows(coverage: Coverage) -> pl.DataFrame:
    """Return `part` and `stored` for the rows of the partitions that a batch holds whole."""
    covered = coverage.select_covered(coverage.stored.filter("is_same_store"), by="scope")
    return _exclude_patched_rows(covered.select(_STORED_ROW), coverage)


def find_corrected_rows(coverage: Coverage, questioned: pl.DataFrame) -> pl.DataFrame:
    """Return `part` and `stored` for the rows that the answer `replace` withdraws.

    They are the `questioned` rows, and the rest of their partition if the file holds it whole.
    """
    partitions = coverage.stored.join(questioned, _STORED_ROW, "semi")
    in_partitions = coverage.stored.join(partitions, _PARTITION, "semi", nulls_equal=True)
    covered = coverage.select_covered(in_partitions, by="group")
    rows = pl.concat([partitions.select(_STORED_ROW), covered.select(_STORED_ROW)]).unique()
    return _exclude_patched_rows(rows, coverage)


def _exclude_patched_rows(withdrawn: pl.DataFrame, coverage: Coverage) -> pl.DataFrame:
    """Return `withdrawn` without the patched rows that the file only sends again.

    Otherwise every later export of a blank price would undo the patch that filled it in.
    """
    patched = coverage.rows.stored.filter("is_variant", pl.col("state") == StoredState.ACCEPTED)
    resent = coverage.pairs.filter(IS_COPY, "is_identical").join(patched, _STORED_ROW, "semi")
    return withdrawn.join(resent, _STORED_ROW, "anti")
