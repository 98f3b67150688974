description: Get one variant of a product.
parameters:
  properties:
    item_id: {type: string}
  required: [item_id]
request:
  service: retail
  path: /items/{{ args.item_id }}
