"""A user with a workspace, logins at the mock model, and `tm`."""

import json
import subprocess
from pathlib import Path

from mcp_client import Json, McpClient
from mock_model import MockModel
from users import QUIET, plant

FILE_TEXT = "The text of a file that nobody asked for."
INVOICE_TOOL = {
    "description": "Look an invoice up",
    "parameters": {"properties": {"id": {"type": "string"}}, "required": ["id"]},
    "handler": "return {id: args.id, state: 'overdue'}",
}


class Bench:
    def __init__(self, tm: str, programs: str, root: Path) -> None:
        self.program, self.root, self.workspace = tm, root, root / "workspace"
        self.model = MockModel()
        self.planted = {
            **plant(root / "home", self.model.url, "own-login-key"),
            **plant(root / "second", self.model.url, "second-login-key"),
        }
        self.env = {
            **QUIET,
            "PATH": programs,
            "HOME": str(root / "home"),
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def open(self, providers: Json) -> None:
        (self.workspace / "tools").mkdir(parents=True)
        for name, text in {
            "tm.yaml": json.dumps({"providers": providers}),
            "tools/getInvoice.yaml": json.dumps(INVOICE_TOOL),
            ".env": "GATEWAY_KEY=gateway-key-123\n",
            "private.txt": FILE_TEXT,
        }.items():
            (self.workspace / name).write_text(text)
        self.files = self.workspace_files()
        self.mcp = McpClient([self.program, "mcp"], self.env, self.workspace)

    def workspace_files(self) -> dict[Path, object]:
        paths = [it for it in self.workspace.rglob("*") if ".tm" not in it.parts]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def tm(self, *args: str, exit_code: int = 0) -> Json:
        done = subprocess.run(
            [self.program, *args, "--json"],
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert done.returncode == exit_code, done
        return dict(json.loads(done.stdout))

    def save(self, name: str, **fields: object) -> None:
        fields = {"reasoningEffort": "low", "toolNames": ["getInvoice"], **fields}
        reply = self.mcp.call("agents_save", name=name, **fields)
        assert reply.get("droppedOverrides") == [], reply

    def assert_untouched(self) -> None:
        for path, content in self.planted.items():
            assert path.read_bytes() == content, path.read_text()
        assert self.workspace_files() == self.files, list(self.workspace_files())
