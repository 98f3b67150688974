description: Gives its arguments back, whatever they are.
parameters: {additionalProperties: true}
handler: return args
