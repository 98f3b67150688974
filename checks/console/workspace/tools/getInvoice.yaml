description: Get an invoice's status, amount and customer.
parameters:
  properties:
    id: {type: string, description: The invoice id}
  required: [id]
args_fixture: {id: INV-2026-002}
request:
  service: billing
  path: /invoices/{{ args.id }}
mapping: "{id, status, amount: .total, currency, customer: .customer.name}"
