description: Add up records.
parameters:
  properties:
    first: {type: integer}
    count: {type: integer}
request:
  service: billing
  path: /records/{{ args.first }}/{{ args.count }}
mapping: map(.amount) | add
