description: Writes to its trace, which must not reach a client that asked for no log.
handler: |
  log("A line"); return "Logged."
