description: Find a user's id by their email address.
parameters:
  properties:
    email: {type: string}
  required: [email]
request:
  service: retail
  path: /user-search/email
  query:
    email: "{{ args.email }}"
