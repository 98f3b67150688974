description: Has an argument that clients repeat in a header.
parameters:
  properties:
    region: {type: string, x-mcp-header: Region}
  required: [region]
handler: return args
