"""A client for the tests that start the gate as a process."""

import aiohttp
import pytest


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session
