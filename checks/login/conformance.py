"""Runs each client authorization scenario of the suite, in every revision that it is listed for."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

# These are optional extensions of the protocol, which no revision requires.
NOT_APPLICABLE = {
    "auth/client-credentials-jwt": "tm authenticates a client by its secret, not by a signed JWT",
    "auth/enterprise-managed-authorization": "tm exchanges no token of an identity provider",
    "auth/dpop": "tm sends bearer tokens, which are bound to no key",
    "auth/dpop-nonce": "tm sends bearer tokens, which are bound to no key",
    "auth/wif-jwt-bearer": "tm presents no workload identity",
}

tm, suite = sys.argv[1:]
client = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py")), tm])


def passes(scenario: str, revision: str) -> bool:
    results = Path(tempfile.mkdtemp())
    command = [suite, "client", "--command", client, "--scenario", scenario, "-o", str(results)]
    if revision != "extension":
        command += ["--spec-version", revision]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    checks = [it for file in results.rglob("checks.json") for it in json.loads(file.read_text())]
    statuses = {check["status"] for check in checks}
    if ran.returncode == 0 and "SUCCESS" in statuses and not statuses & {"FAILURE", "WARNING"}:
        return True
    print(f"{scenario} failed in {revision}:\n{ran.stdout}{ran.stderr}", file=sys.stderr)
    return False


listing = subprocess.run([suite, "list"], capture_output=True, text=True, check=True).stdout
scenarios = dict(re.findall(r"- (auth/\S+) \[(.+)\]", listing))
for name, reason in NOT_APPLICABLE.items():
    assert scenarios.pop(name) == "extension", f"{name} is now required"
    print(f"{name} does not apply: {reason}")
runs = [passes(name, it) for name, revisions in scenarios.items() for it in revisions.split(",")]
print(f"{sum(runs)} of {len(runs)} runs of {len(scenarios)} scenarios passed")
sys.exit(0 if runs and all(runs) else 1)
