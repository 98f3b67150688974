"""Drives `tm mcp` with version 2 of the official Python client, in both of its modes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from mcp import Client, StdioServerParameters

from scenario import AnyClient, check


@asynccontextmanager
async def connect(mode: str, server: StdioServerParameters) -> AsyncIterator[tuple[AnyClient, str]]:
    async with Client(server, mode=mode, read_timeout_seconds=120) as client:
        yield client, client.protocol_version


asyncio.run(check(partial(connect, "legacy"), "2025-11-25"))
asyncio.run(check(partial(connect, "auto"), "2026-07-28"))
