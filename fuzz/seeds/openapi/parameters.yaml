openapi: 3.0.3
info: {title: Shop}
servers: [{url: "https://{zone}.example.com/v1", variables: {zone: {default: eu}}}]
paths:
  /a/{id}:
    parameters: [{name: id, in: path, style: matrix, schema: {type: integer, minimum: 1, exclusiveMinimum: true}, example: 2}]
    get:
      operationId: getA
      summary: <b>One</b> &amp; all
      parameters:
        - {name: f, in: query, explode: false, schema: {type: array, items: {enum: [a, b], nullable: true}}}
        - {name: X-B, in: header, required: true, schema: {type: string, pattern: "^a+$", default: a}}
        - {name: c, in: cookie, content: {application/json: {schema: {type: object}}}}
