import dataframely as dy
import frames
import job
import polars as pl

PRODUCT_IDS = frames.read_product_ids().cast(pl.Categorical).implode()


class Sale(dy.Schema):
    row = dy.UInt32()
    order_id = dy.String(primary_key=True)
    store_id = dy.Categorical()
    product_id = dy.Categorical(check=lambda product: product.is_in(PRODUCT_IDS))
    quantity = dy.Int32(min=1)
    unit_price = dy.Float64(min_exclusive=0)
    order_ts = dy.Datetime()
    reference_price = dy.Float64(nullable=True)

    @dy.rule()
    def is_price_within_tolerance(cls):
        return frames.is_price_within_tolerance()


def count_failing_rows(path):
    orders = frames.load_orders(path).with_row_index("row")
    if orders["order_ts"].max() < job.OLDEST_FRESH:
        print(f"{path.name} is late.")
    failed = Sale.filter(orders).failure
    failed.details().write_csv(job.OUTPUT_PATH + path.name)
    return len(failed)


print(sum(map(count_failing_rows, job.ORDER_FILES)))
