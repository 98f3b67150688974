"""What a user does in Gitea, and its record of the webhooks it sent. `run` sets the variables."""

import base64
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from http.cookiejar import CookieJar
from typing import Any
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, Request, build_opener, urlopen

URL, PASSWORD = os.environ["GITEA_URL"], os.environ["GITEA_PASSWORD"]
# Only a fault takes this long.
PATIENCE = 120


def ask(path: str, body: dict[str, Any] | None = None) -> Any:
    credentials = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json"}
    request = Request(f"{URL}/api/v1{path}", json.dumps(body).encode() if body else None, headers)
    with urlopen(request, timeout=PATIENCE) as response:
        return json.load(response)


@dataclass
class Delivery:
    id: str
    event: str
    status: int
    reply: dict[str, Any]


class Repository:
    """A new one, with a webhook for its issues and their comments."""

    def __init__(self, name: str, secret: str) -> None:
        self.path = f"/ada/{name}"
        ask("/user/repos", {"name": name})
        config = {"url": os.environ["HOOK_URL"], "content_type": "json", "secret": secret}
        hook = {"type": "gitea", "active": True, "events": ["issues", "issue_comment"]}
        self.hook: int = ask(f"/repos{self.path}/hooks", {**hook, "config": config})["id"]

    def open_issue(self, title: str) -> int:
        return int(ask(f"/repos{self.path}/issues", {"title": title})["number"])

    def comments(self, issue: int) -> list[str]:
        return [it["body"] for it in ask(f"/repos{self.path}/issues/{issue}/comments")]

    def deliveries(self) -> list[Delivery]:
        """Those that were answered. Gitea's API does not list them, so this reads its database."""
        query = "SELECT uuid, event_type, response_content FROM hook_task WHERE hook_id = ?"
        address = f"file:{os.environ['GITEA_DATABASE']}?mode=ro"
        with closing(sqlite3.connect(address, timeout=PATIENCE, uri=True)) as database:
            rows = database.execute(f"{query} ORDER BY id", [self.hook]).fetchall()
        answered = [(uuid, event, json.loads(text)) for uuid, event, text in rows if text]
        return [
            Delivery(uuid, event, response["status"], json.loads(response["body"]))
            for uuid, event, response in answered
        ]

    def redeliver(self, delivery: Delivery) -> None:
        """Only the web form can do this."""
        cookies = CookieJar()
        browser = build_opener(HTTPCookieProcessor(cookies))

        def submit(path: str, **fields: str) -> None:
            [token] = [it.value for it in cookies if it.name == "_csrf"]
            form = urlencode({**fields, "_csrf": token}).encode()
            browser.open(URL + path, form, PATIENCE).close()

        browser.open(f"{URL}/user/login", timeout=PATIENCE).close()
        submit("/user/login", user_name="ada", password=PASSWORD)
        submit(f"{self.path}/settings/hooks/{self.hook}/replay/{delivery.id}")
