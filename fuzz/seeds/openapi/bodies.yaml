openapi: 3.1.0
paths:
  /a:
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/A"}, example: {n: 1}}}}
    put:
      requestBody: {content: {multipart/form-data: {schema: {properties: {f: {type: string, format: binary}, t: {type: array}}}, encoding: {f: {contentType: image/png}}}}}
components:
  schemas:
    A:
      allOf: [{required: [n], properties: {n: {type: [number, "null"], multipleOf: 0.5}}}]
      properties:
        id: {readOnly: true}
        up: {oneOf: [{$ref: "#/components/schemas/A"}, {const: 1}]}
