description: Get an invoice.
parameters:
  properties:
    id: {type: string, description: The invoice's id.}
  required: [id]
sql:
  database: billing
  query: select id, status, amount, issued from billing.invoices where id = :id
