"""Starts `tm serve` and puts the load on it, in rounds. Usage: soak.py TM [SECONDS]"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import holdings
import outside
from load import ACTIONS, CHARGED_USER, PATIENCE, WORKSPACE, Client

CLIENTS = 4
FEWEST_ROUNDS = 5


def keep_loaded(client: Client, pid: int, temporary: Path, seconds: int) -> list[holdings.Sample]:
    """Gives a sample from the end of each round."""
    samples: list[holdings.Sample] = []
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as clients:
        while len(samples) < FEWEST_ROUNDS or time.monotonic() < end:
            next_round = min(end, time.monotonic() + 1)
            for done in [clients.submit(it, client, f"m{len(samples)}") for it in ACTIONS]:
                done.result()
            time.sleep(max(0, next_round - time.monotonic()))
            samples.append(holdings.take(pid, temporary))
    return samples


def soak(tm: str, folder: Path, seconds: int) -> None:
    workspace = shutil.copytree(WORKSPACE, folder / "workspace")
    temporary = folder / "temporary"
    temporary.mkdir()
    variables = {
        "PATH": "/usr/bin:/bin",
        "TMPDIR": str(temporary),
        "MOCK_URL": outside.start(),
        "BILLING_TOKEN": "a-token-for-the-mock",
        "OTHER_PROGRAM": tm,
        "OTHER_FOLDER": str(shutil.copytree(WORKSPACE.with_name("other"), folder / "other")),
    }
    create = [tm, "token", "create", "soak", "--role", "admin", "--json"]
    token = json.loads(subprocess.check_output(create, cwd=workspace, env=variables))["token"]
    serve = [tm, "serve", "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(serve, cwd=workspace, env=variables, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            port = int(json.loads(server.stdout.readline())["url"].rsplit(":", 1)[1])
            client = Client(port, token)
            samples = keep_loaded(client, server.pid, temporary, seconds)
            users = client.api("GET /usage?by=user")["rows"]
        finally:
            server.terminate()
            server.wait(PATIENCE)
    print(f"{len(samples)} rounds, {len(client.sent)} requests")
    booked = [row["usage"]["total_tokens"] for row in users if row["key"] == CHARGED_USER]
    assert booked == [len(samples) * 2 * outside.TOKENS_OF_A_CALL], booked
    assert server.returncode == 0, server.returncode
    assert not list(temporary.iterdir()), "The server left temporary files."
    if seconds:
        holdings.judge(samples)


with tempfile.TemporaryDirectory() as scratch:
    soak(sys.argv[1], Path(scratch), int(sys.argv[2]) if sys.argv[2:] else 0)
