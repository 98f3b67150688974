"""A task that makes three writes for an order, the sender of its webhook, and who approves."""

import hmac
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

from cluster import Json, Replica, persist, read
from slow_api import SlowApi

SECRET = "a-secret-for-this-check"
WRITES = ("reserve", "charge", "report")
GUARDED = "charge"

# A kill during a read leaves no write in doubt, so that run goes on without a person.
TASK = """
webhook: {secret: "{{ secrets.HOOK_SECRET }}"}
handler: |
  const order = {id: event.order};
  const write = (tool) => ctx.call(tool, order).then(() => "made", (error) => {
    if (!error.message.includes("a person rejected it")) throw error;
    return error.message.includes("may have taken effect") ? "in doubt" : "rejected";
  });
  const reserve = await write("reserve");
  await ctx.call("price", order);
  const charge = await write("charge");
  await ctx.call("receipt", order);
  return {reserve, charge, report: await write("report")};
"""


def path_of(order: int, tool: str) -> str:
    return f"/{order}/{tool}"


def order_of(path: str) -> int:
    return int(path.split("/")[1])


def path_asked(approval: Json) -> str:
    return path_of(approval["args"]["id"], approval["tool"])


def files(url: str) -> dict[str, str]:
    texts = {"tasks/order.yaml": TASK}
    for name in (*WRITES, "price", "receipt"):
        method = "POST" if name in WRITES else "GET"
        tool = {
            "description": "A step of an order.",
            "approval": name == GUARDED,
            "parameters": {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
            "request": {"method": method, "url": url + "/{{ args.id }}/" + name, "timeout": "5m"},
        }
        texts[f"tools/{name}.yaml"] = json.dumps(tool)
    return texts


def in_turn(replicas: Sequence[Replica], number: int) -> Sequence[Replica]:
    return replicas[::-1] if number % 2 else replicas


class Sender:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.replicas = replicas
        self.receipts: defaultdict[int, list[Json]] = defaultdict(list)
        self.tries: list[int] = []

    def deliver(self, order: int) -> None:
        """Every third goes to both replicas at once, as from a sender that lost patience."""
        starts = [order] if order % 3 else [order, order + 1]
        with ThreadPoolExecutor() as pool:
            self.receipts[order] += pool.map(lambda start: self.post(order, start), starts)

    def post(self, order: int, start: int) -> Json:
        body = json.dumps({"order": order})
        signature = hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()
        headers = {"X-GitHub-Delivery": f"d{order}", "X-Hub-Signature-256": f"sha256={signature}"}

        def request(replica: Replica) -> HTTPResponse:
            self.tries.append(order)
            return replica.send("POST", "/hooks/order", body, headers)

        status, receipt = persist(in_turn(self.replicas, start), request)
        assert status == 202, receipt
        return receipt


class Person:
    def __init__(self) -> None:
        self.replicas: Sequence[Replica] = ()
        self.decisions: dict[int, bool] = {}
        # These count by the write's path.
        self.resent: Counter[str] = Counter()
        self.not_resent: Counter[str] = Counter()

    def allows(self, path: str) -> bool:
        return not path.endswith(GUARDED) or self.decisions.get(order_of(path), False)

    def pending(self, kind: str) -> list[Json]:
        return [it for it in read(self.replicas, "/approvals")["approvals"] if it["kind"] == kind]

    def decide(self, approval: Json, approve: bool) -> None:
        route = f"/approvals/{approval['id']}"
        status, reply = persist(
            in_turn(self.replicas, approval["args"]["id"]),
            lambda it: it.open("POST", f"{route}/decision", {"approve": approve}),
        )
        # A try whose reply was lost may have been stored.
        state = "approved" if approve else "rejected"
        assert status == 200 or f"was already {state}" in reply["error"], reply

    def decide_call(self, approval: Json, approve: bool) -> None:
        self.decisions[approval["args"]["id"]] = approve
        self.decide(approval, approve)

    def decide_resends(self, api: SlowApi) -> None:
        if approvals := self.pending("resend"):
            api.settle()
        for approval in approvals:
            path = path_asked(approval)
            is_lost = path not in api.arrived
            (self.resent if is_lost else self.not_resent)[path] += 1
            self.decide(approval, is_lost)
