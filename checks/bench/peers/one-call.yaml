# promptfoo has no tools of its own. The nearest thing is one test of its HTTP provider.
prompts: ["{{ id }}"]
providers:
  - id: http
    config: {url: "{{ env.MOCK_URL }}/invoices/{{ prompt }}", method: GET}
tests: [{vars: {id: INV-7}}]
