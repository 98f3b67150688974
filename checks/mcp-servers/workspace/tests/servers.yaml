agent: runner
cases:
  - name: files
    input: |
      files__read_text_file {"path": "note.txt"}
      files__write_file {"path": "new.txt", "content": "written"}
      files__read_text_file {"path": "absent.txt"}
    expect:
      contains: [under the mat, dry_run, ENOENT]
      calls:
        - {tool: files__read_text_file, status: success}
        - {tool: files__write_file, status: success}
        - {tool: files__read_text_file, status: error}
  - name: everything
    input: |
      everything__get-sum {"a": 2, "b": 40}
      everything__get-structured-content {"location": "Chicago"}
      everything__get-tiny-image {}
      everything__get-resource-links {"count": 1}
      everything__trigger-long-running-operation {"duration": 1, "steps": 2}
    expect:
      contains: [is 42, '"humidity":', image/png, resource_link, completed]
      not_contains: [iVBORw0KGgo, '"error"', dry_run]
  - name: environment
    tool: everything__get-env
    expect:
      contains: ['"GIVEN": "[redacted]"', '"PATH"']
      not_contains: [TM_TOKEN, UNRELATED, LOOPBACK]
  - name: revisions
    input: |
      piped__forecast {"city": "Oslo", "days": 1}
      slow__forecast {"city": "Rome", "days": 1}
      remote__forecast {"city": "Zürich", "days": 2}
      older__forecast {"city": "Lima", "days": 3}
      remote__forecast {"city": "Oslo", "days": 9}
    expect:
      contains:
        - '{"city":"Oslo","days":1,"era":"modern"}'
        - '{"city":"Rome","days":1,"era":"modern"}'
        - '{"city":"Zürich","days":2,"era":"modern"}'
        - '{"city":"Lima","days":3,"era":"legacy"}'
        - Too far ahead
