description: Get an invoice.
parameters:
  properties:
    id: {type: string, description: The invoice's id.}
  required: [id]
request:
  service: billing
  path: /invoices/{{ args.id }}
