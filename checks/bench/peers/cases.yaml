prompts: ["Is {{ id }} paid?"]
providers: [file://clerk.mjs]
defaultTest:
  assert:
    - {type: contains, value: "{{ cents }}"}
tests: file://cases.csv
