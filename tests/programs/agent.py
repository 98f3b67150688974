"""An agent that knows nothing of tm, on Python's own HTTP client."""

import json
import os
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

PROMPT = "You answer questions about invoices."


def send(url: str, token: str, body: Any = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    with urlopen(Request(url, data, headers)) as response:
        return str(response.read().decode())


def billing(path: str, body: Any = None) -> str:
    try:
        return send(
            os.environ["BILLING_URL"] + path, os.environ.get("BILLING_TOKEN", ""), body
        )
    except HTTPError as error:
        return f"{error.code} from {error.url}"


def get_invoice(id: str) -> str:
    return billing(f"/invoices/{id}")


def refund(id: str) -> str:
    return billing("/refunds", {"invoice": id})


TOOLS = {"getInvoice": get_invoice, "refund": refund}


def answer(conversation: list[Any]) -> str:
    messages = [{"role": "system", "content": PROMPT}, *conversation]
    tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
    while True:
        asked = {"model": "small-1", "messages": messages, "tools": tools}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = json.loads(send(url, os.environ["OPENAI_API_KEY"], asked))
        message = reply["choices"][0]["message"]
        if not message.get("tool_calls"):
            return str(message["content"])
        messages.append(message)
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](
                **json.loads(call["function"]["arguments"])
            )
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": result}
            )


if __name__ == "__main__":
    print(
        answer([{"role": "user", "content": sys.argv[1] if sys.argv[1:] else input()}])
    )
