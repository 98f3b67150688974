description: Comment on an issue.
approval: true
parameters:
  properties: {issue: {type: integer}, text: {type: string}}
  required: [issue, text]
request:
  service: gitea
  method: POST
  path: /repos/ada/shop/issues/{{ args.issue }}/comments
  json: {body: "{{ args.text }}"}
