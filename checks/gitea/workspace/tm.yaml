services:
  gitea:
    base_url: "{{ env.GITEA_URL }}/api/v1"
    auth: {bearer: "{{ secrets.GITEA_TOKEN }}"}
providers:
  mock: {kind: openai-chat, base_url: "http://127.0.0.1:3001/v1", retries: 0}
presets:
  default: {provider: mock, model: small-1, stream: false}
