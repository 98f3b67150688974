description: Replace a record, whatever the shop's rules say. The agent does not have this tool.
parameters:
  properties:
    table: {type: string}
    id: {type: string}
    record: {type: object}
  required: [table, id, record]
request:
  service: retail
  method: PUT
  path: /records/{{ args.table }}/{{ args.id }}
  json: "{{ args.record }}"
