"""Drives `tm mcp` and `tm serve` with version 1 of the official Python client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from httpx import AsyncClient
from mcp import ClientSession, stdio_client
from mcp.client.streamable_http import streamable_http_client

from scenario import HEADERS, Connection, Target, check, on_message


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[Connection]:
    async with (
        AsyncClient(headers=HEADERS, timeout=120) as http,
        streamable_http_client(target, http_client=http)
        if isinstance(target, str)
        else stdio_client(target) as streams,
        ClientSession(
            streams[0],
            streams[1],
            read_timeout_seconds=timedelta(seconds=120),
            message_handler=on_message,
        ) as session,
    ):
        greeting = await session.initialize()
        yield session, str(greeting.protocolVersion)


asyncio.run(check(connect, "2025-11-25"))
