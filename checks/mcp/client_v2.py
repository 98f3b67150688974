"""Drives `tm mcp` and `tm serve` with version 2 of the official Python client, in both modes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from httpx2 import AsyncClient
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from scenario import HEADERS, Connection, Target, check, on_message


@asynccontextmanager
async def connect(mode: str, target: Target) -> AsyncIterator[Connection]:
    async with (
        AsyncClient(headers=HEADERS, timeout=120) as http,
        Client(
            streamable_http_client(target, http_client=http) if isinstance(target, str) else target,
            mode=mode,
            read_timeout_seconds=120,
            message_handler=on_message,
        ) as client,
        nullcontext() if mode == "legacy" else client.listen(tools_list_changed=True),
    ):
        yield client, client.protocol_version


asyncio.run(check(partial(connect, "legacy"), "2025-11-25"))
asyncio.run(check(partial(connect, "auto"), "2026-07-28"))
