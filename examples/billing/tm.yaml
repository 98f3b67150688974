version: 1

services:
  billing:
    base_url: "{{ env.DEMO_BILLING_URL }}"
    auth: {bearer: "{{ secrets.DEMO_BILLING_TOKEN }}"}
