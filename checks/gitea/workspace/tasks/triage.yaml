agent: triage
input: "{{ event.issue.number }}: {{ event.issue.title }}"
webhook:
  secret: "{{ secrets.HOOK_SECRET }}"
  when: .action == "opened"
