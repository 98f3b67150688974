description: Gives text.
handler: |
  return "This is a simple text response for testing."
