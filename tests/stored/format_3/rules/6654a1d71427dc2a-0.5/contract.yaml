format: 1
name: kiosko
description: Daily sales of the Kiosko stores, one order a row.
columns:
  order_id: {required: true, notes: Never reused.}
  store_id: {required: true, notes: Any store may send.}
  product_id: {required: true}
  quantity: {type: integer, required: true, min: 1}
  unit_price: {type: number, required: true, above: 0}
  order_ts: {type: timestamp, required: true, notes: Stamped again when an order is resent.}
roles: {store: store_id, product: product_id, quantity: quantity, price: unit_price, time: order_ts}
key:
  columns: [order_id]
  resend_may_change: [order_ts]
references:
  product_id: {file: 5a2ee0057338/dim_product.csv.parquet, column: dq_value}
prices: {baseline: eae7ed180e4b/baseline.parquet}
