description: Search the documents.
parameters:
  properties:
    query: {type: string}
  required: [query]
search: {folder: docs, query: "{{ args.query }}"}
