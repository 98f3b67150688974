"""Runs `tm demo` with the default model. Usage: demo.py TM"""

import json
import subprocess
import sys

demo = subprocess.run([sys.argv[1], "demo", "--json"], stdout=subprocess.PIPE, check=False)
assert demo.returncode == 0, demo.stdout
chat = json.loads(demo.stdout)["steps"][-1]

expected = {"tool": "getInvoice", "args": {"id": "INV-2026-001"}, "status": "success"}
assert chat["toolCalls"] == [expected], chat
assert "is paid" in chat["answer"], chat
assert chat["usage"]["prompt_tokens"] > 0 and chat["usage"]["completion_tokens"] > 0, chat
print(f"{chat['model']} used {chat['usage']['total_tokens']} tokens and said: {chat['answer']}")
