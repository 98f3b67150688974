description: Find a user's id by their name and zip code.
parameters:
  properties:
    first_name: {type: string}
    last_name: {type: string}
    zip: {type: string}
  required: [first_name, last_name, zip]
request:
  service: retail
  path: /user-search/name
  query:
    first_name: "{{ args.first_name }}"
    last_name: "{{ args.last_name }}"
    zip: "{{ args.zip }}"
