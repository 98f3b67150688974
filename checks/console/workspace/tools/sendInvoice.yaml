description: Send an invoice by email.
parameters:
  properties:
    id: {type: string, description: The invoice id}
    to: {type: string, description: The email address}
    note: {type: string, description: A line to add to the email}
    account: {type: integer}
    urgent: {type: boolean}
    language: {enum: [en, de]}
    copies: {type: array, items: {type: string}}
  required: [id]
args_fixture: {id: inv-2026-002, to: accounts@example.com}
preprocess: "return {...args, id: args.id.toUpperCase()}"
request:
  service: billing
  method: POST
  path: /invoices/{{ args.id }}/send
  json: "{{ args }}"
mapping: "{sent: .ok, at: .sent_at}"
dry_run_response: {status: 202, body: {ok: true, sent_at: "2026-01-01T00:00:00Z"}}
