description: Get an invoice's status.
parameters:
  properties:
    id: {type: string}
  required: [id]
request:
  service: billing
  path: /invoices/{{ args.id }}
postprocess: "return {...result, paid: result.status === 'paid'}"
