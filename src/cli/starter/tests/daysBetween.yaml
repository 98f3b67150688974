# `tm test` runs these cases. They call the tool directly, so they need no model.
tool: daysBetween
cases:
  - name: counts the days to Christmas
    args: {from: "2026-01-01", to: "2026-12-25"}
    expect: {result: {days: 358}}

  - name: refuses what is not a date
    args: {from: yesterday, to: "2026-12-25"}
    expect: {error: Invalid argument}
