"""Adjusts the partition counts of format 1, which saved each patch file as a run of its own."""

import polars as pl

_PARTITION_KEY = ["contract", "store", "day"]
# These hold for a patch run too. All its other numbers would count its rows a second time.
_UNCHANGED_COLUMNS = ["tolerance", "format", "accepted", "rows", "quarantined", "revenue"]


def subtract_patched_rows(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the active runs' `counts` with each patched row counted once.

    The rows that a patch run accepted leave the quarantine of the original runs of their
    partition. The patch run keeps only those rows, without failures.
    """
    if not counts["resubmitted"].any():
        return counts
    is_patch_run = pl.col("resubmitted")
    accepted = pl.col("accepted")
    quarantined = pl.col("quarantined")
    has_original = is_patch_run & (~is_patch_run).any().over("contract")
    patched_count = pl.when(has_original).then(accepted).otherwise(0).sum().over(_PARTITION_KEY)
    is_original = (pl.col("format") == 1) & ~is_patch_run
    releasable_count = pl.when(is_original).then(quarantined).otherwise(0)
    released_earlier = releasable_count.cum_sum().over(_PARTITION_KEY) - releasable_count
    released_count = (patched_count - released_earlier).clip(0, releasable_count)
    repeated_columns = pl.selectors.numeric().exclude(_UNCHANGED_COLUMNS)
    return counts.with_columns(
        pl.when(~has_original).then(repeated_columns).otherwise(repeated_columns * 0),
        rows=pl.when(has_original).then(accepted).otherwise(pl.col("rows") - released_count),
        quarantined=pl.when(has_original).then(0).otherwise(quarantined - released_count),
    )
