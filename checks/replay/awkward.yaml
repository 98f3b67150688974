cases:
  - name: "<a b=\"c\"> & 'd' ]]> é😀\t\n\0\e\r\x85\uFFFF"
    tool: getInvoice
    mocks: { getInvoice: { status: 503, body: "</failure> &amp; <!-- é😀 \uFFFE" } }
    expect: { error: false }
