description: Work out an arithmetic expression, to two decimals.
parameters:
  properties:
    expression: {type: string}
  required: [expression]
request:
  service: retail
  path: /calculation
  query:
    expression: "{{ args.expression }}"
