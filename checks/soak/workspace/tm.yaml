services:
  billing:
    base_url: "{{ env.MOCK_URL }}"
    auth: {bearer: "{{ secrets.BILLING_TOKEN }}"}
providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/v1", retries: 0}
presets:
  default: {provider: mock, model: small-1}
mcp_servers:
  other: {command: "{{ env.OTHER_PROGRAM }}", args: [-C, "{{ env.OTHER_FOLDER }}", mcp, --tools]}
budgets:
  - {scope: user, period: day, tokens: 100000000}
limits: {script_memory: 16MiB, script_time: 60s, server_request_size: 64KiB}
