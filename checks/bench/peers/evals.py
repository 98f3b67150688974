"""The agent cases for pydantic-evals, on a Pydantic AI agent."""

import csv
import os
from pathlib import Path

import httpx2
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

URL = os.environ["MOCK_URL"]
billing = httpx2.AsyncClient(base_url=URL)
clerk = Agent(
    OpenAIChatModel("instant", provider=OpenAIProvider(base_url=f"{URL}/v1", api_key="unused")),
    instructions="You answer questions about invoices.",
)


@clerk.tool_plain(name="getInvoice")
async def get_invoice(id: str) -> str:
    """Get an invoice."""
    return (await billing.get(f"/invoices/{id}")).text


async def answer(question: str) -> str:
    return (await clerk.run(question)).output


cases: list[Case[str, str, None]] = [
    Case(name=row["id"], inputs=f"Is {row['id']} paid?", evaluators=(Contains(row["cents"]),))
    for row in csv.DictReader(Path("cases.csv").read_text().splitlines())
]
report = Dataset(name="clerk", cases=cases).evaluate_sync(answer, max_concurrency=4, progress=False)
passed = sum(case.assertions["Contains"].value for case in report.cases)
print(f"{passed} passed")
raise SystemExit(passed != len(cases))
