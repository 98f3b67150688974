description: Read the order
request: {service: shop, path: /order}
