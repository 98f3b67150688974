description: Takes a few seconds.
request: {service: fixtures, path: /slow}
