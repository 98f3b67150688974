services:
  billing: {base_url: "{{ env.MOCK_URL }}"}
providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/long/v1", retries: 0}
presets:
  default: {provider: mock, model: instant, stream: false}
