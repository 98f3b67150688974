"""A person with a workspace and a browser. Run as a program, it is that browser."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path


class User:
    def __init__(self, tm: str, server: dict[str, object]) -> None:
        """Makes a home folder, and a workspace whose MCP server `s` is `server`."""
        self.program = tm
        self.home = Path(tempfile.mkdtemp())
        self.workspace = Path(tempfile.mkdtemp())
        (self.workspace / "tm.yaml").write_text(json.dumps({"mcp_servers": {"s": server}}))

    def tm(self, *args: str) -> subprocess.CompletedProcess[str]:
        browser = shlex.join([sys.executable, os.path.abspath(__file__)])
        return subprocess.run(
            [self.program, *args],
            cwd=self.workspace,
            env={"HOME": str(self.home), "BROWSER": browser},
            capture_output=True,
            text=True,
            timeout=20,
            check=False,
        )


if __name__ == "__main__":
    # The servers here consent at once, so following their redirects is all that a browser does.
    urllib.request.urlopen(sys.argv[1], timeout=10).read()
