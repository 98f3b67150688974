"""The official Python client talks to an agent. `run` sets the variables."""

import base64
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessageParam

IMAGE = Path(os.environ["IMAGE"]).read_bytes()
client = openai.OpenAI()


def refunds() -> int:
    with urlopen(os.environ["MOCK_URL"] + "/refunds") as response:
        return int(response.read())


@contextmanager
def raises(kind: type[openai.APIError], part: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert part in error.message, error
    else:
        raise AssertionError(f"No {kind.__name__} was raised.")


def streamed(messages: list[ChatCompletionMessageParam]) -> str:
    stream = client.chat.completions.create(
        model="support",
        messages=messages,
        user="python",
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"user_secrets": {"SHOP_KEY": "key-of-ada-0123"}},
    )
    assert len(stream.response.headers["x-debug-id"]) == 26
    # The client builds its objects without checking them.
    chunks = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]
    assert len(chunks) > 5 and chunks[-1].usage and chunks[-1].usage.total_tokens > 0
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def conversation() -> None:
    url = "data:image/png;base64," + base64.b64encode(IMAGE).decode()
    messages: list[ChatCompletionMessageParam] = [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look at this order."},
                {"type": "image_url", "image_url": {"url": url}},
            ],
        }
    ]
    digest = hashlib.sha256(IMAGE).hexdigest()
    expected = f'I have the images [{digest}] and the results [{{"owner":"ada"}}].'
    answer = streamed(messages)
    assert answer == expected, answer
    messages += [{"role": "assistant", "content": answer}, {"role": "user", "content": "And now?"}]
    answer = streamed(messages)
    assert answer == expected, answer


def ask(text: str, model: str = "support", timeout: float = 120) -> ChatCompletion:
    # The client tries again until the run has ended, however slow the machine is.
    patient = client.with_options(timeout=timeout, max_retries=20)
    reply = patient.chat.completions.create(
        model=model, messages=[{"role": "user", "content": text}], user="python"
    )
    return ChatCompletion.model_validate(reply.to_dict())


def retries() -> None:
    assert ask("Refund it slowly", timeout=1.5).choices[0].message.content == "It is refunded."
    assert refunds() == 1
    with raises(openai.BadRequestError, "had made a write"):
        ask("Refund it, and fail")
    assert refunds() == 1
    with raises(openai.APIError, "failing or overloaded"):
        streamed([{"role": "user", "content": "Refund it, and fail"}])
    assert refunds() == 1


def refusals() -> None:
    assert [model.id for model in client.models.list()] == ["support"]
    assert client.models.retrieve("support").owned_by == "toolmill"
    with raises(openai.PermissionDeniedError, "may not run"):
        ask("Hi", model="internal")
    with raises(openai.BadRequestError, "The message is empty"):
        ask("")
    with raises(openai.AuthenticationError, "token"):
        client.with_options(api_key="tm_unknown").models.list()


conversation()
retries()
refusals()
