"""Reads what a run of schemathesis left in the current folder, and the server's metrics."""

import json
import os
from pathlib import Path

import requests
from openapi_spec_validator import validate
from prometheus_client.openmetrics.parser import text_string_to_metric_families


def get(path: str) -> requests.Response:
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    response = requests.get(os.environ["URL"] + path, headers=headers)
    assert response.ok, response.text
    return response


def check_document() -> None:
    document = get("/api/v1/openapi.json").json()
    validate(document)
    operations = [it for path in document["paths"].values() for it in path.values()]
    names = {it["operationId"] for it in operations}
    statuses = json.loads(Path("statuses.json").read_text())
    # A success's schema is tested only by a success.
    untested = {it: statuses.get(it) for it in names if 200 not in statuses.get(it, [])}
    # No request can interrupt a run. tests/team/access.rs checks the reply of a resumed one.
    assert 400 in (untested.pop("resume_run", None) or []), "resume_run never met a real run."
    assert untested == {"follow_events": None}, f"These never succeeded: {untested}"
    may_wait = {it["operationId"] for it in operations if "202" in it["responses"]}
    never_waited = {it: statuses[it] for it in may_wait if 202 not in statuses[it]}
    assert may_wait and not never_waited, f"These never gave their 202: {never_waited}"
    succeeded = sum(200 in codes for codes in statuses.values())
    print(f"The document is valid, and {succeeded} of its {len(names)} operations succeeded.")


def check_metrics() -> None:
    response = get("/metrics")
    assert response.headers["content-type"].startswith("application/openmetrics-text")
    families = list(text_string_to_metric_families(response.text))  # type: ignore[no-untyped-call]
    assert all(it.type != "unknown" and it.documentation for it in families), families
    samples = [sample for family in families for sample in family.samples]
    series = {(it.name, *sorted(it.labels.items())) for it in samples}
    assert len(series) == len(samples), "A series stands twice."
    answered = [it for it in samples if it.name == "tm_http_requests_total"]
    # The server's own count also covers the requests that steering.py made.
    assert not [it for it in answered if it.labels["status"].startswith("5")], answered
    total = sum(it.value for it in answered)
    assert total > 1000, total
    print(f"/metrics has {len(series)} series, and counts {total:.0f} requests with no 5xx.")


check_document()
check_metrics()
