"""Checks request bodies against the request types of the providers' own Python SDKs.

Usage: validate_requests.py FILE, where FILE comes from the test in sdk_requests.rs.
"""

import copy
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anthropic.types.message_create_params import MessageCreateParams
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import BaseModel, TypeAdapter
from pydantic_core import SchemaValidator

Validator = Callable[[str], object]
Place = tuple[str | int, ...]

REMOVED = object()

# Faults put into the second turn, each of which must be caught: a field that the format lacks,
# a missing one, a wrong type and a wrong constant, mostly deep inside lists.
FAULTS: dict[str, list[tuple[Place, object]]] = {
    "OpenAiChat": [
        (("max_output_tokens",), 5),
        (("messages", 3, "tool_call_id"), REMOVED),
        (("messages", 2, "tool_calls", 0, "function", "arguments"), {}),
        (("reasoning_effort",), "huge"),
    ],
    "OpenAiResponses": [
        (("tools", 0, "input_schema"), {}),
        (("input", 3, "call_id"), REMOVED),
        (("input", 3, "arguments"), {}),
        (("input", 2, "content", 0, "type"), "text"),
    ],
    "Anthropic": [
        (("messages", 2, "content", 0, "tool_call_id"), "c1"),
        (("messages", 1, "content", 0, "signature"), REMOVED),
        (("messages", 1, "content", 3, "input"), "{}"),
        (("messages", 2, "role"), "tool"),
    ],
    "Gemini": [
        (("tools", 0, "functionDeclarations", 0, "inputSchema"), {}),
        (("contents",), REMOVED),
        (("contents", 2, "parts", 0, "functionResponse", "response"), "Snow"),
        (("generationConfig", "thinkingConfig"), {"thinkingLevel": "HUGE"}),
    ],
}

# The same for a request with files, in a user's message and in a tool's result.
FILE_FAULTS: dict[str, list[tuple[Place, object]]] = {
    "OpenAiChat": [
        (("messages", 1, "content", 0, "image_url"), "data:"),
        (("messages", 5, "content", 3, "file", "data"), "data:"),
    ],
    "OpenAiResponses": [
        (("input", 0, "content", 0, "detail"), "huge"),
        (("input", 4, "output", 1, "type"), "file"),
    ],
    "Anthropic": [
        (("messages", 0, "content", 0, "source", "media_type"), "image/svg+xml"),
        (("messages", 2, "content", 0, "content", 1, "source", "data"), REMOVED),
    ],
    "Gemini": [
        (("contents", 0, "parts", 0, "inlineData", "mediaType"), "image/png"),
        (("contents", 2, "parts", 0, "functionResponse", "parts", 0, "text"), "A chart"),
    ],
}


class GeminiRequest(BaseModel, extra="forbid"):
    """The SDK has a type for each part of the body, but none for the whole."""

    contents: list[gemini.Content]
    systemInstruction: gemini.Content
    tools: list[gemini.Tool]
    generationConfig: gemini.GenerationConfig


def validate_gemini(body: str) -> object:
    with warnings.catch_warnings():
        # The SDK only warns of a value that an enum lacks.
        warnings.simplefilter("error", UserWarning)
        return GeminiRequest.model_validate_json(body)


def tightened(schema: Any) -> Any:
    """Left alone, pydantic ignores unknown keys and never looks inside an `Iterable`."""
    if isinstance(schema, list | tuple):
        return type(schema)(tightened(item) for item in schema)
    if not isinstance(schema, dict):
        return schema
    schema = {key: tightened(value) for key, value in schema.items()}
    if schema.get("type") == "generator":
        schema["type"] = "list"
    if schema.get("type") == "typed-dict" and schema.get("extra_behavior") != "allow":
        schema["extra_behavior"] = "forbid"
    return schema


def validator_for(request_type: Any) -> Validator:
    validator = SchemaValidator(tightened(TypeAdapter(request_type).core_schema))
    return lambda body: validator.validate_json(body, strict=True)


def objection(validate: Validator, body: object) -> str | None:
    try:
        validate(json.dumps(body))
    except (ValueError, UserWarning) as error:
        return str(error)[:2000]
    return None


def with_fault(body: object, place: Place, value: object) -> object:
    spoiled = copy.deepcopy(body)
    parent: Any = spoiled
    for step in place[:-1]:
        parent = parent[step]
    if value is REMOVED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return spoiled


def problems_of(name: str, validate: Validator, requests: list[dict[str, Any]]) -> list[str]:
    problems = [
        f"{name}, {request['case']}: {reason}"
        for request in requests
        if (reason := objection(validate, request["body"]))
    ]
    faults = {"second turn": FAULTS[name], "files for gemini-3-pro": FILE_FAULTS[name]}
    for case, own in faults.items():
        body = next(request["body"] for request in requests if request["case"] == case)
        problems += [
            f"{name}: a fault at {place} went unnoticed"
            for place, value in own
            if not objection(validate, with_fault(body, place, value))
        ]
    count = sum(map(len, faults.values()))
    print(f"{name}: {len(requests)} requests, {count} faults, {len(problems)} problems")
    return problems


def main(file: Path) -> None:
    requests = json.loads(file.read_bytes())
    validators = {
        "OpenAiChat": validator_for(CompletionCreateParams),
        "OpenAiResponses": validator_for(ResponseCreateParams),
        "Anthropic": validator_for(MessageCreateParams),
        "Gemini": validate_gemini,
    }
    problems = []
    for name, validate in validators.items():
        own = [request for request in requests if request["format"] == name]
        problems += problems_of(name, validate, own)
    if problems:
        sys.exit("\n\n".join(problems))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
