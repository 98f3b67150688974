"""A support agent on the OpenAI Agents SDK, with Responses and httpx."""

import os
import sys

import httpx
from agents import Agent, Runner, function_tool

BILLING_URL = os.environ["BILLING_URL"]


@function_tool
def get_invoice(id: str) -> str:
    """Look an invoice up."""
    return httpx.get(f"{BILLING_URL}/invoices/{id}").raise_for_status().text


@function_tool
def refund(id: str, amount: int) -> str:
    """Refund an invoice."""
    body = {"invoice": id, "amount": amount, "reason": "requested"}
    return httpx.post(f"{BILLING_URL}/refunds", json=body).raise_for_status().text


agent = Agent(
    name="Support",
    model="gpt-5-mini",
    instructions="You handle refunds. Answer briefly.",
    tools=[get_invoice, refund],
)
print(Runner.run_sync(agent, sys.argv[1]).final_output)
