description: Ask to return items of a delivered order.
parameters:
  properties:
    order_id: {type: string}
    item_ids: {type: array, items: {type: string}}
    payment_method_id: {type: string}
  required: [order_id, item_ids, payment_method_id]
request:
  service: retail
  method: POST
  path: /orders/{{ args.order_id }}/return
  json:
    item_ids: "{{ args.item_ids }}"
    payment_method_id: "{{ args.payment_method_id }}"
