description: List a customer's orders.
parameters:
  properties:
    customer: {type: string, description: The customer's name}
    limit: {type: integer, minimum: 1, default: 5}
args_fixture: {customer: Example Bakery}
request:
  service: billing
  path: /orders
  query:
    customer: "{{ args.customer }}"
    limit: "{{ args.limit }}"
mapping: "[.orders[] | {id, item, invoice}]"
