format: 1
name: discounts
columns:
  order: {required: true}
  store: {required: true}
  product: {required: true}
  quantity: {type: integer, min: 1}
  price: {type: number}
  rebate: {type: number}
  time: {type: timestamp}
roles: {store: store, product: product, quantity: quantity, price: price, time: time, order: order, discount: rebate}
