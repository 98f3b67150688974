description: List the ids of all products by name.
request:
  service: retail
  path: /product-types
