description: Pay for a pending order by another method.
parameters:
  properties:
    order_id: {type: string}
    payment_method_id: {type: string}
  required: [order_id, payment_method_id]
request:
  service: retail
  method: PUT
  path: /orders/{{ args.order_id }}/payment
  json:
    payment_method_id: "{{ args.payment_method_id }}"
