description: Get an invoice with its lines.
parameters:
  properties:
    id: {type: string, description: The invoice's id.}
  required: [id]
request:
  service: billing
  path: /itemised/{{ args.id }}
