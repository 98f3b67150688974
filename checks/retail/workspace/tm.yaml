services:
  # Only the fake answers, so the address is never used.
  retail: {base_url: "{{ env.RETAIL_URL }}"}
providers:
  scripted: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/v1", retries: 0}
presets:
  default: {provider: scripted, model: scripted, stream: false}
