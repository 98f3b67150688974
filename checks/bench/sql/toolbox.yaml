kind: source
name: billing
type: postgres
# The socket's folder takes the place of the host.
host: localhost
queryParams: {host: "${PGHOST}"}
port: "${PGPORT}"
database: postgres
user: ${PGUSER}
password: "${PGPASSWORD}"
---
kind: tool
name: getInvoice
type: postgres-sql
source: billing
description: Get an invoice.
statement: select id, status, amount, issued from billing.invoices where id = $1
parameters:
  - {name: id, type: string, description: The invoice's id.}
