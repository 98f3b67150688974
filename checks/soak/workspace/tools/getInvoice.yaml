description: Get an invoice's status and total
parameters:
  properties: {id: {type: string}}
  required: [id]
preprocess: "return {id: args.id.trim()}"
request:
  service: billing
  path: /invoices/{{ args.id }}
mapping: "{id, total: (reduce .lines[] as $line (0; . + $line))}"
postprocess: "return {...result, owed: result.total > 0}"
