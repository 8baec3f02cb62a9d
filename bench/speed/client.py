"""Sends jobs and notes when each piece of a reply arrives. It reads nothing until the run is over."""

import asyncio
from time import perf_counter

import httptools


class _Client(asyncio.Protocol):
    def __init__(self, jobs):
        self._jobs = iter(jobs)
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
        self._job.received.append((self._now, data))

    def on_message_complete(self):
        self._job.status, self._job.ended = self._parser.get_status_code(), self._now
        self._send_next()

    def _send_next(self):
        self._job = next(self._jobs, None)
        if self._job:
            self._job.sent = perf_counter()
            self._transport.write(self._job.request)
        else:
            self._transport.close()


async def send(port, jobs, after):
    """Send jobs in turn on one connection. A job that fails keeps status 0."""
    await asyncio.sleep(after)
    loop = asyncio.get_running_loop()
    transport, client = await loop.create_connection(lambda: _Client(jobs), "127.0.0.1", port)
    try:
        await client.closed.wait()
    finally:
        transport.close()
