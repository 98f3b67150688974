description: Get an order, with its status, items and payments.
parameters:
  properties:
    order_id: {type: string}
  required: [order_id]
request:
  service: retail
  path: /orders/{{ args.order_id }}
