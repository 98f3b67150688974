"""A support agent on pydantic-ai, with the model that MODEL names and httpx2."""

import os
import sys

import httpx2
from pydantic_ai import Agent

BILLING_URL = os.environ["BILLING_URL"]

agent = Agent(
    os.environ.get("MODEL", "anthropic:claude-haiku-4-5"),
    instructions="You handle refunds. Answer briefly.",
)


@agent.tool_plain
def get_invoice(id: str) -> str:
    """Look an invoice up."""
    return httpx2.get(f"{BILLING_URL}/invoices/{id}").raise_for_status().text


@agent.tool_plain
def refund(id: str, amount: int) -> str:
    """Refund an invoice."""
    body = {"invoice": id, "amount": amount, "reason": "requested"}
    return httpx2.post(f"{BILLING_URL}/refunds", json=body).raise_for_status().text


if "STREAM" in os.environ:
    print(agent.run_stream_sync(sys.argv[1]).get_output())
else:
    print(agent.run_sync(sys.argv[1]).output)
