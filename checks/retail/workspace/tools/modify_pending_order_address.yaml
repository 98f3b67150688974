description: Replace the shipping address of a pending order.
parameters:
  properties:
    order_id: {type: string}
    address1: {type: string}
    address2: {type: string}
    city: {type: string}
    state: {type: string}
    country: {type: string}
    zip: {type: string}
  required: [order_id, address1, address2, city, state, country, zip]
request:
  service: retail
  method: PUT
  path: /orders/{{ args.order_id }}/address
  json:
    address1: "{{ args.address1 }}"
    address2: "{{ args.address2 }}"
    city: "{{ args.city }}"
    state: "{{ args.state }}"
    country: "{{ args.country }}"
    zip: "{{ args.zip }}"
