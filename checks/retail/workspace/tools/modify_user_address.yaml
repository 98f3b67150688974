description: Replace a user's default address.
parameters:
  properties:
    user_id: {type: string}
    address1: {type: string}
    address2: {type: string}
    city: {type: string}
    state: {type: string}
    country: {type: string}
    zip: {type: string}
  required: [user_id, address1, address2, city, state, country, zip]
request:
  service: retail
  method: PUT
  path: /users/{{ args.user_id }}/address
  json:
    address1: "{{ args.address1 }}"
    address2: "{{ args.address2 }}"
    city: "{{ args.city }}"
    state: "{{ args.state }}"
    country: "{{ args.country }}"
    zip: "{{ args.zip }}"
