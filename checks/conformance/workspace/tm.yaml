services:
  fixtures: {base_url: "{{ env.FIXTURES_URL }}"}
