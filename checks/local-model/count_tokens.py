"""Counts what the workbench's tool definitions cost a model. Usage: count_tokens.py TM TOKENIZER"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer

LIMIT = 5500
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}

tm, tokenizer_file = sys.argv[1:]
request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": META}}
with TemporaryDirectory() as workspace:
    Path(workspace, "tm.yaml").touch()
    answer = subprocess.check_output([tm, "mcp"], cwd=workspace, input=json.dumps(request).encode())
tools = json.loads(answer)["result"]["tools"]
assert any(tool["name"] == "run_agent_test" for tool in tools), tools

text = json.dumps(tools, separators=(",", ":"), ensure_ascii=False)
count = len(Tokenizer.from_file(tokenizer_file).compile().encode(text).ids)
print(f"{len(tools)} tool definitions: {len(text)} characters, {count} tokens")
assert 0 < count < LIMIT, f"Shorten the descriptions in crates/api to under {LIMIT} tokens."
