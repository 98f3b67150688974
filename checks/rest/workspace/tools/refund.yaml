description: Waits for a person, who may be the run's end user.
approval: true
approver: user
parameters: {additionalProperties: true}
handler: return "Refunded."
