"""A support agent on LangGraph, with Chat Completions and requests."""

import os
import sys

import requests
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

BILLING_URL = os.environ["BILLING_URL"]


def get_invoice(id: str) -> str:
    """Look an invoice up."""
    response = requests.get(f"{BILLING_URL}/invoices/{id}", timeout=30)
    response.raise_for_status()
    return response.text


def refund(id: str, amount: int) -> str:
    """Refund an invoice."""
    body: dict[str, str | int] = {"invoice": id, "amount": amount, "reason": "requested"}
    response = requests.post(f"{BILLING_URL}/refunds", json=body, timeout=30)
    response.raise_for_status()
    return response.text


graph = create_agent(
    ChatOpenAI(model="gpt-4.1-mini", streaming="STREAM" in os.environ),
    tools=[get_invoice, refund],
    system_prompt="You handle refunds. Answer briefly.",
)
state = graph.invoke({"messages": [{"role": "user", "content": sys.argv[1]}]})
print(state["messages"][-1].text)
