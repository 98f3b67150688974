agent: support_client
fakes: [billing]
cases:
  - name: looks an invoice up and then sends it once
    input:
      - say: Is invoice INV-2026-003 paid?
        expect: {calls: [{tool: getInvoice}], same_state_as: []}
      - Send invoice INV-2026-003 to kim@example.com.
    expect:
      state:
        billing: {outbox: [{invoice: INV-2026-003, to: kim@example.com}]}
