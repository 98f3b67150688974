cases:
  - name: looks the invoice up
    agent: support
    input: Is INV-2026-001 paid?
    expect: {calls: [{tool: getInvoice}]}
  - name: invoice shape
    tool: getInvoice
    expect: {result: {currency: EUR}}
  - name: an overdue invoice is marked
    tool: getInvoice
    expect: {result: {status: overdue}}
