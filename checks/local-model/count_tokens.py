"""Counts what the workbench's tool definitions cost a model. Usage: count_tokens.py TM TOKENIZER"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Tokenizer

from mcp_pipe import workbench_in

LIMIT = 5500

tm, tokenizer_file = sys.argv[1:]
with TemporaryDirectory() as folder, workbench_in(Path(folder), tm) as workbench:
    tools = workbench.request("tools/list", {})["tools"]
assert any(tool["name"] == "run_agent_test" for tool in tools), tools

text = json.dumps(tools, separators=(",", ":"), ensure_ascii=False)
count = len(Tokenizer.from_file(tokenizer_file).compile().encode(text).ids)
print(f"{len(tools)} tool definitions: {len(text)} characters, {count} tokens")
assert 0 < count < LIMIT, f"Shorten the descriptions in crates/api to under {LIMIT} tokens."
