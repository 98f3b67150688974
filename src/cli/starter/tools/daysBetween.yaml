description: Count the days from one date to another
parameters:
  properties:
    from: {type: string, format: date, description: "The first date, as YYYY-MM-DD"}
    to: {type: string, format: date, description: "The second date, as YYYY-MM-DD"}
  required: [from, to]
args_fixture: {from: "2026-01-01", to: "2026-03-01"}
effect: read
handler: |
  const day = 24 * 60 * 60 * 1000;
  return {days: (Date.parse(args.to) - Date.parse(args.from)) / day};
