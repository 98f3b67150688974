version: 1

providers:
  openai: {base_url: "{{ env.MODEL_URL }}/v1"}
  anthropic: {base_url: "{{ env.MODEL_URL }}/v1"}
  gemini: {base_url: "{{ env.MODEL_URL }}/v1beta"}

services:
  billing:
    base_url: "{{ env.SERVICE_URL }}"
    auth: {bearer: "{{ secrets.BILLING_TOKEN }}"}
