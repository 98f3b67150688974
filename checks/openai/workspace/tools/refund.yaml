description: Refund the order
request: {service: shop, method: POST, path: /refunds}
