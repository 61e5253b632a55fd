"""Finds runs of consecutive rows that appear again in the same file, in the same order."""

import polars as pl

# With no order id and no time, a shorter run may be one customer's second round.
_MIN_ROWS_WITHOUT_ORDERS = 5
# A run is a batch if chance would make one as long in fewer than this share of files.
_MAX_EXPECTED_COINCIDENTAL_RUNS = 0.01


def find_repeated_sequences(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of each run of two or more that repeats an earlier run.

    `rows` has `row`, ascending, and `content`, equal for equal rows. Rows that appear only once
    may be left out. The result has `row`, the `original` row that it repeats, and `run`, the row
    on which its run starts.
    """
    row = pl.col("row")
    content = pl.col("content")
    rows = rows.select(row.cast(pl.Int64), "content")
    repeated_pairs = (
        rows.with_columns(next_content=content.shift(-1))
        .filter(row.shift(-1) == row + 1)
        .with_columns(distance=row.diff().over("content", "next_content"))
        .drop_nulls("distance")
        .with_columns(chain=(row.diff() != 1).fill_null(True).cum_sum())
    )
    # A second item inside a run repeats its neighbour, so the run's distance is the commonest one.
    distances = (
        repeated_pairs.group_by("chain", "distance")
        .len()
        .sort("len", "distance")
        .unique("chain", keep="last")
        .select("chain", "distance")
    )
    chained = repeated_pairs.select("row", "chain").join(distances, on="chain")
    starts_run = ((row.diff() != 1) | (pl.col("chain").diff() != 0)).fill_null(True)
    return (
        pl.concat([chained, chained.with_columns(row + 1)])
        .unique("row")
        .select("row", "chain", original=row - pl.col("distance"))
        .join(rows, on="row")
        .join(rows.rename({"row": "original"}), on=["original", "content"], how="semi")
        .sort("row")
        .select("row", "original", run=pl.when(starts_run).then(row).forward_fill())
        .filter(pl.len().over("run") > 1)
        .cast(pl.UInt32)
    )


def find_duplicated_batches(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the runs of `find_repeated_sequences` that span several orders.

    The repeated lines of one order may be second items. `rows` also has `order`, if anything tells
    one order from another.
    """
    if "order" in rows:
        spans_orders = pl.col("order").n_unique() > 1
    else:
        spans_orders = (pl.len() >= _MIN_ROWS_WITHOUT_ORDERS) & (pl.col("content").n_unique() > 1)
    runs = find_repeated_sequences(rows).join(rows, on="row", maintain_order="left")
    return runs.filter(spans_orders.over("run")).select("row", "original", "run")


def drop_coincidental_batches(batches: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `batches` that are longer than chance makes them in their file.

    Where times are coarse, two tills in one file have many equal rows, and now and then two in a
    row. The equal rows that are in no run show how often. `rows` is as for
    `find_repeated_sequences`, and also has each row's `part`.
    """
    runs = find_repeated_sequences(rows).select("row", "run")
    repeats = rows.filter(~pl.col("content").is_first_distinct()).join(runs, "row", "left")
    statistics = repeats.group_by("part").agg(
        lone_count=pl.col("run").null_count(), run_count=pl.col("run").drop_nulls().n_unique()
    )
    lone_count = pl.col("lone_count")
    continuation_probability = pl.col("run_count") / (lone_count + pl.col("run_count"))
    expected_runs = lone_count * continuation_probability ** (pl.len().over("run") - 1)
    return (
        batches.join(rows.select("row", "part"), "row", maintain_order="left")
        .join(statistics, "part", maintain_order="left")
        .filter(expected_runs < _MAX_EXPECTED_COINCIDENTAL_RUNS)
        .select(batches.columns)
    )
