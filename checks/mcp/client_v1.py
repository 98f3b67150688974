"""Drives `tm mcp` with version 1 of the official Python client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from mcp import ClientSession, StdioServerParameters, stdio_client

from scenario import AnyClient, check


@asynccontextmanager
async def connect(server: StdioServerParameters) -> AsyncIterator[tuple[AnyClient, str]]:
    async with (
        stdio_client(server) as (reader, writer),
        ClientSession(reader, writer, read_timeout_seconds=timedelta(seconds=120)) as session,
    ):
        greeting = await session.initialize()
        yield session, str(greeting.protocolVersion)


asyncio.run(check(connect, "2025-11-25"))
