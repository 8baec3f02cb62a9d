"""Moves a reply's body from the engine through a reader to the client.

Waking a task for each token would cost more than all the rest of the gate. So a pump takes the
connection's place on the engine's socket, and works inside the event loop's own callback. A read that
is one whole HTTP chunk would leave the parser as it found it, so it skips the parser, and goes to the
client in the engine's own framing.

Between tokens the processor sleeps and its caches go cold, so each call before the write adds
microseconds to a token's delay. Whatever can wait comes after the write.
"""

import asyncio
import time
from collections.abc import Callable

from gate.proxy.client import Client
from gate.proxy.connection import Connection, chunk
from gate.recovery.reader import Passage

MAX_UNSENT_BYTES = 64 << 10
"""For a slow client. Past it, the engine's socket is not read."""

_MAX_CHUNK_BYTES = 4096
_STARTS_BY_SIZE = {len(framed): framed[:4] for framed in map(chunk, map(bytes, range(16, _MAX_CHUNK_BYTES)))}
_NO_START = (-1, -1, -1, -1)
_CHUNK_STARTS = [tuple(_STARTS_BY_SIZE.get(size, _NO_START)) for size in range(_MAX_CHUNK_BYTES)]
"""The first four bytes of a read of each size, if it is one whole chunk."""
_LINE_FEED = ord("\n")


class Pump(asyncio.Protocol):
    def __init__(
        self,
        source: Connection,
        reader: Passage,
        client: Client,
        clock: Callable[[], float] = time.monotonic,
        *,
        may_batch: bool = False,
    ) -> None:
        """`may_batch` needs an engine that closes the socket after the reply."""
        self._source, self._reader, self._client, self._clock = source, reader, client, clock
        self._may_batch = may_batch
        self._batch_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._is_over = False
        self._skippable_bytes = self._sure_bytes = 0
        """A shorter chunk may skip the parser; and may go out before the reader has seen it."""
        self._error: Exception | None = None
        self._write, self._unsent = client.transport.write, client.transport.get_write_buffer_size

    async def run(self) -> bool:
        """Return whether the body broke off."""
        transport = self._source.transport
        try:
            self._take_parsed()
            if not self._is_over:
                transport.set_protocol(self)
            while not self._is_over:
                await self._wake.wait()
                self._wake.clear()
                if not self._is_over:
                    await self._client.request.writer.drain()
                if not self._is_over:
                    transport.resume_reading()
        finally:
            self._end()
            self._reader = Passage()  # an error leaves this object in a cycle, which must not keep the body
        if self._error:
            raise self._error
        return not self._source.is_complete

    def data_received(self, raw: bytes) -> None:
        try:
            size = len(raw)
            start = _CHUNK_STARTS[size] if size < self._skippable_bytes else _NO_START
            # Byte by byte: with cold caches, comparing a slice takes three times as long.
            if raw[0] != start[0] or raw[1] != start[1] or raw[2] != start[2] or raw[3] != start[3]:
                self._source.data_received(raw)
                self._take_parsed()
            elif size < self._sure_bytes and raw[-4] == raw[-3] == _LINE_FEED:  # `is_sure`, with no call
                self._write(raw)
                reader = self._reader
                reader.feed(raw.partition(b"\r\n")[2][:-2])
                self._sure_bytes = min(reader.sure_bytes, _MAX_CHUNK_BYTES)
                if reader.stopped or self._unsent() > MAX_UNSENT_BYTES:
                    self._follow_reader()
            else:
                self._pass_on(raw.partition(b"\r\n")[2][:-2])
        except Exception as error:
            self._error = ConnectionResetError() if self._client.transport.is_closing() else error
            self._end()

    def _take_parsed(self) -> None:
        source = self._source
        self._skippable_bytes = _MAX_CHUNK_BYTES if source.is_between_chunks else 0
        self._sure_bytes = 0
        if data := source.take():
            self._pass_on(data)
        if source.is_over:
            self._end()

    def _pass_on(self, data: bytes) -> None:
        if self._reader.is_sure(data):
            self._client.write(data)
            self._reader.feed(data)
        else:
            self._client.write(self._reader.feed(data))
        self._follow_reader()

    def _follow_reader(self) -> None:
        reader = self._reader
        if self._client.is_chunked:
            self._sure_bytes = min(reader.sure_bytes, self._skippable_bytes)
        if reader.stopped:
            self._end()
            return
        if self._unsent() > MAX_UNSENT_BYTES:
            self._pause()
        if reader.release_at is not None and self._timer is None:
            delay = reader.release_at - self._clock()
            self._timer = asyncio.get_running_loop().call_later(delay, self._release)
        if self._may_batch and abs(reader.batch_bytes - self._batch_bytes) > self._batch_bytes / 2:
            self._batch_bytes = reader.batch_bytes
            self._source.wake_after(reader.batch_bytes)

    def _release(self) -> None:
        self._timer, due = None, self._reader.release_at
        if due is not None and due <= self._clock() + 0.01:
            self._client.write(self._reader.release())
        self._follow_reader()

    def _pause(self) -> None:
        if not self._is_over and not self._source.is_over:
            self._source.pause()
            self._wake.set()

    def _end(self) -> None:
        if self._is_over:
            return
        self._is_over, source = True, self._source
        if self._timer:
            self._timer.cancel()
        if not source.is_over:
            source.abort()
        elif not source.transport.is_closing():
            source.transport.set_protocol(source)
        self._wake.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._source.connection_lost(exc)
        self._end()

    def pause_writing(self) -> None:
        self._source.pause_writing()

    def resume_writing(self) -> None:
        self._source.resume_writing()
