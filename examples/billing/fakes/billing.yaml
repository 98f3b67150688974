state:
  invoices:
    - {id: INV-2026-003, status: open, total: 430, currency: EUR, customer: {name: Sample Cycles}}
  outbox: []
collections:
  /invoices: {in: invoices}
routes:
  POST /invoices/{id}/send: |
    if (!state.invoices.some((invoice) => invoice.id === params.id)) return {status: 404};
    state.outbox.push({invoice: params.id, to: request.body.to});
    return {status: 202, body: {ok: true, sent_at: new Date().toISOString()}};
