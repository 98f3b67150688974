description: Say it back
parameters:
  properties: {text: {type: string}}
handler: return args
