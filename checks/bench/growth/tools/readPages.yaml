description: Read page after page, and keep only a count and a sum.
parameters:
  properties:
    pages: {type: integer}
    count: {type: integer}
effect: read
handler: |
  let records = 0, sum = 0;
  for (let page = 0; page < args.pages; page++) {
    const {body} = await ctx.fetch(`/records/${page * args.count}/${args.count}`, {service: "billing"});
    records += body.length;
    sum += body[0].amount;
  }
  return {records, sum};
