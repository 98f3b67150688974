providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/agent/v1", retries: 0}
