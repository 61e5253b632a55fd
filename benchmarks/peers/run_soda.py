from pathlib import Path

import duckdb
import job
from soda_core.contracts import verify_contract_locally
from soda_duckdb import DuckDBDataSource

LOAD_DAY = f"""
CREATE TABLE sales AS
SELECT * REPLACE (
    TRY_CAST(quantity AS INT) AS quantity, try_strptime(order_ts, '{job.TIME_FORMAT}') AS order_ts)
FROM read_csv(?, header = true, auto_detect = false, columns = {{
    order_id: 'TEXT', store_id: 'TEXT', product_id: 'TEXT',
    quantity: 'TEXT', unit_price: 'DOUBLE', order_ts: 'TEXT'}})
"""
LOAD_PRODUCTS = "CREATE TABLE products AS FROM read_csv(?, header = true)"
LOAD_PRICES = """
CREATE TABLE prices AS
SELECT product_id, mean(unit_price) AS usual FROM read_csv(?) GROUP BY product_id
"""
# Soda Core counts failures but does not hand over the rows, so one query fetches them.
FAILING_ROWS = f"""
WITH repeats AS (SELECT order_id FROM sales GROUP BY order_id HAVING count(*) > 1)
SELECT sales.rowid AS position, sales.*,
    sales.order_id IS NULL OR store_id IS NULL OR sales.product_id IS NULL
        OR quantity IS NULL OR unit_price IS NULL OR order_ts IS NULL AS missing,
    repeats.order_id IS NOT NULL AS repeated,
    products.product_id IS NULL AS orphan,
    quantity < 1 OR unit_price <= 0 AS out_of_range,
    abs(unit_price - usual) > {job.TOLERANCE} * usual AS price_outlier
FROM sales
LEFT JOIN repeats USING (order_id)
LEFT JOIN products USING (product_id)
LEFT JOIN prices USING (product_id)
WHERE missing OR repeated OR orphan OR out_of_range OR price_outlier
"""

connection = duckdb.connect(config={"autoinstall_known_extensions": False})
for load, file in (
    (LOAD_DAY, job.ORDERS_PATH),
    (LOAD_PRODUCTS, job.PRODUCTS_PATH),
    (LOAD_PRICES, job.HISTORY_PATH),
):
    connection.execute(load, [file])
outcome = verify_contract_locally(
    contract_file_path=str(Path(__file__).parent / "soda.yaml"),
    data_sources=[DuckDBDataSource.from_existing_cursor(connection, name="kiosko")],
)
if outcome.has_errors:
    raise SystemExit(outcome.get_errors_str())
(written,) = connection.execute(f"COPY ({FAILING_ROWS}) TO ?", [job.OUTPUT_PATH]).fetchone()
print(written)
