# Order lines from quick-service restaurants. The sample files are synthetic.
format: 1
name: qsr_pos
description: Point-of-sale exports of quick-service restaurants, one order line a row.

columns:
  restaurant_id: {required: true, pattern: "Q[0-9]{3}"}
  order_id: {required: true, notes: Shared by all the lines of an order.}
  order_ts: {type: timestamp, required: true}
  channel:
    required: true
    allowed: [counter, drive_thru, app, delivery]
    actions: {allowed: warn}  # a new channel is news, not a fault
  menu_item_id: {required: true}
  qty: {type: integer, required: true, min: 1, max: 50}
  price: {type: number, required: true, above: 0, below: 100, notes: The price of one unit.}
  item_name: {notes: "Optional. TacoTrail's export turns accented letters into ?."}

roles:
  store: restaurant_id
  product: menu_item_id
  quantity: qty
  price: price
  time: order_ts
  order: order_id

# There is no key. Lines have no number, so two burgers in one order repeat
# order_id + menu_item_id. Identical lines warn, and a duplicated batch is quarantined.

references:
  menu_item_id: {file: menu.csv}

prices:
  tolerance: 0.5  # a fraction of the reference price
  history: [trusted_days.csv]

freshness_hours: 24
time_zone: UTC

# A new column means that the export has changed, so nothing is loaded until someone has looked.
actions: {unexpected_column: fail}
