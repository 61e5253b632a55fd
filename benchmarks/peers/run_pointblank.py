import frames
import job
import pointblank as pb
import polars as pl

orders = frames.load_orders()
plan = pb.Validate(orders)
plan.col_vals_not_null(list(frames.SCHEMA))
plan.rows_distinct("order_id")
plan.col_vals_expr(pl.col("product_id").is_in(frames.read_product_ids().to_list()))
plan.col_vals_ge("quantity", 1, na_pass=True)
plan.col_vals_gt("unit_price", 0, na_pass=True)
plan.col_vals_expr(frames.is_price_within_tolerance())
plan.specially(lambda table: table["order_ts"].max() >= job.OLDEST_FRESH)
# By default it keeps a copy of the table for each step, and only the first failing rows.
plan.interrogate(collect_tbl_checked=False, extract_limit=len(orders))

failures = [
    extract.select(row=pl.col("_row_num_").cast(pl.Int64) - 1, reason=pl.lit(f"rule {step}"))
    for step, extract in plan.get_data_extracts().items()
    if extract is not None
]
print(frames.write_failures(orders, pl.concat(failures)))
