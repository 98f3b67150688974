description: List records.
parameters:
  properties:
    first: {type: integer}
    count: {type: integer}
request:
  service: billing
  path: /records/{{ args.first }}/{{ args.count }}
