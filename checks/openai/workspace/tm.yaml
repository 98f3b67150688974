services:
  shop:
    base_url: "{{ env.MOCK_URL }}"
    auth: {bearer: "{{ user.secrets.SHOP_KEY | default('guest') }}"}
providers:
  mock: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/v1", retries: 0}
presets:
  default: {provider: mock, model: small-1}
