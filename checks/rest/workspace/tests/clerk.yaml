cases:
  - {name: looks it up, agent: clerk, input: INV-7, expect: {contains: [paid]}}
