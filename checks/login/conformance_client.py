"""The conformance suite's client: a person who calls a tool, and logs in when tm says to."""

import json
import os
import re
import sys
import urllib.request
from typing import Any
from urllib.parse import urljoin

from user import User

MOST_LOGINS = 3

tm, url = sys.argv[1:]
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
client = {key: context[key] for key in ["client_id", "client_secret"] if key in context}


def document(base: str, name: str) -> Any:
    return json.load(urllib.request.urlopen(urljoin(base, f"/.well-known/{name}"), timeout=10))


server: dict[str, object] = {"url": url}
if scenario == "auth/client-credentials-basic":
    # tm.yaml names the token endpoint of this grant, so the person looks it up.
    issuer = document(url, "oauth-protected-resource/mcp")["authorization_servers"][0]
    token_url = document(issuer, "oauth-authorization-server")["token_endpoint"]
    server["auth"] = {"oauth2": {"token_url": token_url, **client}}
elif scenario == "auth/basic-cimd":
    # This is only the client's id. Nothing fetches it.
    client_url = "https://conformance-test.local/client-metadata.json"
    server["auth"] = {"authorization_code": {"client_metadata_url": client_url}}
elif client:
    server["auth"] = {"authorization_code": client}

user = User(tm, server)
for logins in range(MOST_LOGINS + 1):
    ran = user.tm("test-tool", "s__test-tool")
    advice = re.search(r"Run `tm (login [^`]+)`", ran.stdout + ran.stderr)
    if not advice or logins == MOST_LOGINS:
        break
    ran = user.tm(*advice[1].split())
    if ran.returncode != 0:
        break
print(ran.stdout + ran.stderr, file=sys.stderr)
sys.exit(ran.returncode)
