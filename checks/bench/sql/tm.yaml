databases:
  billing: {url: "{{ secrets.BENCH_POSTGRES_URL }}"}
