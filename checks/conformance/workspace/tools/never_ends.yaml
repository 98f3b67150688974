description: Gets no answer from its API.
request: {service: fixtures, path: /never}
