description: Ask to exchange items of a delivered order for other variants of the same products.
parameters:
  properties:
    order_id: {type: string}
    item_ids: {type: array, items: {type: string}}
    new_item_ids: {type: array, items: {type: string}}
    payment_method_id: {type: string}
  required: [order_id, item_ids, new_item_ids, payment_method_id]
request:
  service: retail
  method: POST
  path: /orders/{{ args.order_id }}/exchange
  json:
    item_ids: "{{ args.item_ids }}"
    new_item_ids: "{{ args.new_item_ids }}"
    payment_method_id: "{{ args.payment_method_id }}"
