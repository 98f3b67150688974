"""Runs `tm demo` with a real model. Usage: demo.py TM"""

import json
import subprocess
import sys

command = [sys.argv[1], "demo", "--model", "smollm2-135m", "--json"]
demo = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
assert demo.returncode == 0, demo.stdout
chat = json.loads(demo.stdout)["steps"][-1]

# The words of so small a model are not checked.
expected = {"tool": "getInvoice", "args": {"id": "INV-2026-001"}, "status": "success"}
assert expected in chat["toolCalls"], chat
assert "135m" in chat["model"].lower(), chat
assert chat["usage"]["prompt_tokens"] > 0 and chat["usage"]["completion_tokens"] > 0, chat
print(f"{chat['model']} used {chat['usage']['total_tokens']} tokens and said: {chat['answer']}")
