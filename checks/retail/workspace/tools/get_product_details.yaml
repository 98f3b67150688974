description: Get a product, with all its variants.
parameters:
  properties:
    product_id: {type: string}
  required: [product_id]
request:
  service: retail
  path: /products/{{ args.product_id }}
