agent: clerk
cases:
  - name: looks up {{ row.id }}
    data: cases.csv
    input: Is {{ row.id }} paid?
    expect:
      calls: [{tool: getInvoice, args: {id: "{{ row.id }}"}}]
      contains: ["{{ row.cents }}"]
