import frames
import job
import pandera.polars as pa
import polars as pl

price_check = pa.Check(
    lambda data: data.lazyframe.select(frames.is_price_within_tolerance()), name="reference_price"
)
freshness_check = pa.Check(
    lambda data: data.lazyframe.select(pl.max(data.key) >= job.OLDEST_FRESH), name="fresh"
)
schema = pa.DataFrameSchema(
    {
        "order_id": pa.Column(unique=True),
        "store_id": pa.Column(),
        "product_id": pa.Column(
            checks=pa.Check.isin(frames.read_product_ids().to_list(), error="unknown product")
        ),
        "quantity": pa.Column(checks=pa.Check.ge(1)),
        "unit_price": pa.Column(checks=[pa.Check.gt(0), price_check]),
        "order_ts": pa.Column(checks=freshness_check),
    }
)


def count_failing_rows(path):
    orders = frames.load_orders(path)
    try:
        schema.validate(orders, lazy=True)
    except pa.errors.SchemaErrors as errors:
        reason = pl.concat_str("column", "check", separator=": ")
        # A late file is reported as if its first row were at fault.
        row_failures = errors.failure_cases.filter(pl.col("check") != "fresh")
        failures = row_failures.select(row="index", reason=reason).drop_nulls()
        return frames.write_failures(orders, failures, job.OUTPUT_PATH + path.name)
    return 0


print(sum(map(count_failing_rows, job.ORDER_FILES)))
