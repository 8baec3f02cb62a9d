"""Sends requests and notes when each piece of a reply arrives. It reads nothing until the run is over.

It runs in a process of its own, as real clients do. Beside the engine, a direct connection would wake no
process at all, and each relay would be charged for waking the client.
"""

import asyncio
import gc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import get_context
from time import perf_counter

import httptools
import uvloop

TIMEOUT_SECONDS = 300


@dataclass
class Receipt:
    """Its times are on a clock that all processes share. A request that fails keeps status 0."""

    sent: float = 0
    status: int = 0
    received: list[tuple[float, bytes]] = field(default_factory=list)
    ended: float = 0


class _Client(asyncio.Protocol):
    def __init__(self, requests, receipts):
        self._turns = zip(requests, receipts, strict=True)
        self._parser = httptools.HttpResponseParser(self)
        self.closed = asyncio.Event()

    def connection_made(self, transport):
        self._transport = transport
        self._send_next()

    def connection_lost(self, error):
        self.closed.set()

    def data_received(self, data):
        self._now = perf_counter()
        self._parser.feed_data(data)

    def on_body(self, data):
        self._receipt.received.append((self._now, data))

    def on_message_complete(self):
        self._receipt.status, self._receipt.ended = self._parser.get_status_code(), self._now
        self._send_next()

    def _send_next(self):
        request, self._receipt = next(self._turns, (None, None))
        if request:
            self._receipt.sent = perf_counter()
            self._transport.write(request)
        else:
            self._transport.close()


def send(port, plan, gap):
    """Start a client every `gap` seconds, which sends its jobs in turn. A future of all their receipts."""
    requests = [[job.request for job in jobs] for jobs in plan]
    return asyncio.wrap_future(_process().submit(_run, port, requests, gap))


@cache
def _process():
    return ProcessPoolExecutor(1, get_context("spawn"), gc.disable)


def _run(port, plan, gap):
    async def send_all():
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await asyncio.gather(*(_send(port, each, n * gap) for n, each in enumerate(plan)))

    gc.collect()
    return [receipt for receipts in uvloop.run(send_all()) for receipt in receipts]


async def _send(port, requests, after):
    await asyncio.sleep(after)
    loop, receipts = asyncio.get_running_loop(), [Receipt() for _ in requests]
    transport, client = await loop.create_connection(lambda: _Client(requests, receipts), "127.0.0.1", port)
    try:
        await client.closed.wait()
    finally:
        transport.close()
    return receipts
