# What does not apply to tm, for both revisions: a scenario, or `scenario:check`.
# judge.js fails on an entry that passes or is never run, and on any other failure or warning.
#
# These pass or skip without proving anything, so they cannot be listed:
#   input-required-result-validate-input   any error will do, and its tool does not exist
#   server-sse-polling                     it is about resuming streams, which needs sessions
#   tasks-status-notifications             it holds no check yet
server:
  # tm serves tools. It declares no resources, prompts or completions of their arguments.
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe
  - sep-2164-resource-not-found
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints

  # It declares no logging: what a tool logs goes to the run's trace, which only an admin may read.
  - logging-set-level
  - tools-call-with-logging

  # A tool cannot ask its client for anything (a model, a person's answer, roots), since the same
  # tool runs in tests and for agents, where there is no client.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-missing-input-response
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - input-required-result-ignore-extra-params
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream

  # It does not declare the optional extension for tasks.
  - tasks-lifecycle
  - tasks-capability-negotiation
  - tasks-wire-fields
  - tasks-request-state-removal
  - tasks-mrtr-input
  - tasks-request-headers
  - tasks-dispatch-and-envelope
  - tasks-required-task-error
  - tasks-mrtr-composition

  # It asks for no argument in a header: test_custom_header is listed without its `x-mcp-header`.
  - http-custom-header-server-validation
