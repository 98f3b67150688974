description: Get a user, with their payment methods and the ids of their orders.
parameters:
  properties:
    user_id: {type: string}
  required: [user_id]
request:
  service: retail
  path: /users/{{ args.user_id }}
