description: Add up invoices, which are all asked for at once.
parameters:
  properties:
    first: {type: integer}
    count: {type: integer}
effect: read
handler: |
  const call = (_, place) => ctx.call("compute", {invoice: args.first + place, steps: 0});
  const results = await Promise.all(Array.from({length: args.count}, call));
  return results.reduce((sum, result) => sum + result);
