description: Get an invoice, and then do a fixed amount of work.
parameters:
  properties:
    invoice: {type: integer}
    steps: {type: integer}
request:
  service: billing
  path: /invoices/INV-{{ args.invoice }}
postprocess: |
  let state = 0;
  for (let step = 0; step < args.steps; step++) state = (state * 31 + step) % 1000003;
  return result.amount + state;
