services:
  billing: {base_url: "{{ env.MOCK_URL }}"}
providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/v1", retries: 0}
presets:
  # The peers do not stream either.
  default: {provider: mock, model: instant, stream: false}
