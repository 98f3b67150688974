description: List invoices, from a query that has no limit of its own.
parameters:
  properties:
    count: {type: integer}
  required: [count]
sql:
  database: billing
  query: select id, status, amount, issued from billing.invoices where number <= :count order by status, amount
