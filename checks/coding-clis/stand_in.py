"""Stands in for Claude Code: takes only its documented flags, and answers with what it got."""

import argparse
import json
import os
import sys
from pathlib import Path

from mcp_client import McpClient

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--print", action="store_true", required=True)
parser.add_argument("--verbose", action="store_true", required=True)
parser.add_argument("--output-format", choices=["stream-json"], required=True)
parser.add_argument("--model")
parser.add_argument("--effort", choices=["low", "medium", "high", "xhigh", "max", "ultracode"])
parser.add_argument("--append-system-prompt-file", type=Path)
parser.add_argument("--mcp-config", type=Path)
parser.add_argument("--allowedTools", choices=["mcp__tm"], required=True)
flags = parser.parse_args()

server = json.loads(flags.mcp_config.read_text())["mcpServers"]["tm"]
tools = McpClient([server["command"], *server["args"]], os.environ | server["env"], Path.cwd())
tools.ask("tools/list")
seen = {
    "model": flags.model,
    "effort": flags.effort,
    "persona": flags.append_system_prompt_file.read_text(),
    "prompt": sys.stdin.read(),
    "invoice": tools.call("getInvoice", id="INV-7"),
    "selfEdit": tools.call("agents_save", agentId="clerk", description="Changed"),
}
tools.close()
usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 30}
ending = {"subtype": "success", "is_error": False, "result": json.dumps(seen), "usage": usage}
print(json.dumps({"type": "result", **ending}))
