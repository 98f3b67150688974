"""Logs in to sdk_server.py, whose first tokens last a second and whose refresh tokens work once."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from user import User

tm, url = sys.argv[1:]


def succeed(user: User, *args: str) -> Any:
    ran = user.tm(*args, "--json")
    assert ran.returncode == 0, ran
    assert "warning" not in ran.stderr, ran
    return json.loads(ran.stdout)


def call(user: User, tool: str, *args: str) -> Any:
    return succeed(user, "test-tool", f"s__{tool}", *args)["result"]


def assert_asked_to_log_in(user: User) -> None:
    ran = user.tm("test-tool", "s__counts")
    assert "Run `tm login s`" in ran.stdout + ran.stderr, ran


user = User(tm, {"url": url})
assert_asked_to_log_in(user)
assert succeed(user, "login", "s")["scopes"] == ["notes"]
time.sleep(1)
with ThreadPoolExecutor(4) as pool:
    seen = list(pool.map(lambda _: call(user, "counts")["refreshes"], range(4)))
assert seen == [1] * 4, f"four processes should share one refresh: {seen}"
call(user, "end_access_tokens")
assert call(user, "counts")["refreshes"] == 2, "a 401 should lead to a refresh"

templates = call(user, "tm__list_resource_templates")["resourceTemplates"]
assert templates[0]["uriTemplate"] == "note://{name}", templates
assert call(user, "tm__read_resource", "uri=note://tea") == "A note on tea"
prompt = call(user, "tm__get_prompt", "name=greet", 'arguments={"who": "Ada"}')
assert prompt["messages"] == [{"role": "user", "content": "Greet Ada"}], prompt

for number, (method, place) in enumerate(
    [("client_secret_basic", "basic"), ("client_secret_post", "body")], start=1
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        redirect_uri = f"http://127.0.0.1:{free.getsockname()[1]}/back"
    call(user, "register", f"redirect_uri={redirect_uri}", f"method={method}")
    client = {
        "client_id": method,
        "client_secret": "made-up-secret",
        "client_auth": place,
        "redirect_uri": redirect_uri,
    }
    other = User(tm, {"url": url, "auth": {"authorization_code": client}})
    succeed(other, "login", "s")
    time.sleep(1)
    assert call(other, "counts")["refreshes"] == 2 + number
    succeed(other, "logout", "s")
    assert call(user, "counts")["revocations"] == number

succeed(user, "logout", "s")
assert_asked_to_log_in(user)
