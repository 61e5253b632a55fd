dataset: kiosko/main/sales
columns:
  - name: order_id
    checks:
      - missing:
      - duplicate:
  - name: store_id
    checks:
      - missing:
  - name: product_id
    checks:
      - missing:
      - invalid:
          valid_reference_data:
            dataset: kiosko/main/products
            column: product_id
  - name: quantity
    checks:
      - missing:
      - invalid:
          valid_min: 1
  - name: unit_price
    checks:
      - missing:
      - invalid:
          valid_min: 0.01
  - name: order_ts
    checks:
      - missing:
checks:
  - freshness:
      column: order_ts
      threshold:
        unit: hour
        must_be_less_than: 24
  - failed_rows:
      query: >
        SELECT order_id FROM sales JOIN prices USING (product_id)
        WHERE abs(unit_price - usual) > 0.5 * usual
