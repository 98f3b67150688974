description: Ask an API that never answers
request: {service: billing, path: /stall, timeout: 100ms}
