agent: clerk
cases:
  - name: looks the invoice up
    input: INV-1
    expect: {calls: [{tool: getInvoice, args: {id: INV-1}}]}
