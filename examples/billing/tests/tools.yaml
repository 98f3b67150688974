cases:
  - name: invoice shape
    tool: getInvoice
    expect: {result: {status: overdue, amount: 89.5}, snapshot: true}

  - name: an unknown invoice is an error
    tool: getInvoice
    args: {id: INV-0}
    expect: {error: answered 404}

  - name: orders of one customer
    tool: listOrders
    expect: {jq: '.result | length == 2'}

  - name: ids are sent in upper case
    tool: sendInvoice
    args: {id: inv-2026-002}
    expect: {requests: [{path: /invoices/INV-2026-002/send}]}

  - name: classifies {{ row.category }}
    tool: classifyEmail
    data: emails.csv
    args: {text: "{{ row.text }}"}
    expect: {result: {category: "{{ row.category }}"}}
