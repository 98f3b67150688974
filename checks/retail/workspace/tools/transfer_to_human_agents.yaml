description: Hand the customer over to a person, with a summary of their request.
parameters:
  properties:
    summary: {type: string}
  required: [summary]
request:
  service: retail
  method: POST
  path: /transfers
  json:
    summary: "{{ args.summary }}"
