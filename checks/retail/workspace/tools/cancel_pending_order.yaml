description: Cancel a pending order and refund it. The reason is "no longer needed" or "ordered by mistake".
parameters:
  properties:
    order_id: {type: string}
    reason: {type: string}
  required: [order_id, reason]
request:
  service: retail
  method: POST
  path: /orders/{{ args.order_id }}/cancellation
  json:
    reason: "{{ args.reason }}"
