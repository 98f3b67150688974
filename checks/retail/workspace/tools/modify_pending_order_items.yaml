description: Replace items of a pending order by other variants of the same products. This works only once.
parameters:
  properties:
    order_id: {type: string}
    item_ids: {type: array, items: {type: string}}
    new_item_ids: {type: array, items: {type: string}}
    payment_method_id: {type: string}
  required: [order_id, item_ids, new_item_ids, payment_method_id]
request:
  service: retail
  method: PUT
  path: /orders/{{ args.order_id }}/items
  json:
    item_ids: "{{ args.item_ids }}"
    new_item_ids: "{{ args.new_item_ids }}"
    payment_method_id: "{{ args.payment_method_id }}"
