services:
  billing:
    base_url: "{{ env.MOCK_URL }}"
    auth: {bearer: "{{ secrets.BILLING_TOKEN }}"}
providers:
  gateway: {kind: openai-chat, base_url: "{{ env.MOCK_URL }}/v1", retries: 0}
  shell:
    kind: cli
    command: sh
    args: [-c, 'printf "\033[1;32mready\033[0m <b>for input</b>\n"; while read -r line; do echo "you typed: $line"; done']
    takes: {persona_file: ["{{ value }}"], prompt: ["{{ value }}"]}
presets:
  default: {provider: gateway, model: small-1}
  careful: {provider: gateway, model: large-2}
prices:
  small-1: {input: 0.30, output: 2.50}
  large-2: {input: 3, output: 15}
  shell: {input: 0, output: 0}
budgets:
  - {scope: workspace, period: month, usd: 250}
  - {scope: workspace, period: day, tokens: 60000}
  - {scope: user, period: day, tokens: 40000}
