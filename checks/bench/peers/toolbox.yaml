kind: source
name: billing
type: http
baseUrl: ${MOCK_URL}
allowPrivateNetworks: true # the mock is on loopback
---
kind: tool
name: getInvoice
type: http
source: billing
description: Get an invoice.
method: GET
path: /invoices/{{.id}}
pathParams:
  - {name: id, type: string, description: The invoice's id.}
