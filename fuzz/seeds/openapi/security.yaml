openapi: 3.0.0
servers: [{url: "https://a.example.com"}]
security: [{o: [read], k: []}]
paths:
  /a: {get: {responses: {200: {content: {application/json: {}}}}}, delete: {security: [{b: []}], servers: [{url: /v2}]}}
components:
  securitySchemes:
    o: {type: oauth2, flows: {clientCredentials: {tokenUrl: /token, scopes: {read: r}}}}
    k: {type: apiKey, in: header, name: X-Key}
    b: {type: http, scheme: basic}
