  # This is appended to the routes of the fake, for put_record.
  PUT /records/{table}/{id}: |
    state[params.table][params.id] = request.body;
