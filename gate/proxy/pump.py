"""Moves a reply's body from the engine through a reader to the client.

Waking a task for each token would cost more than all the rest of the gate. So a pump puts itself
between the engine's socket and aiohttp's protocol, and works inside the event loop's own callback.
A read that consists of whole HTTP chunks leaves an HTTP parser as it found it, so such reads skip
aiohttp altogether. Everything else, such as a split chunk or the end of the body, goes through it.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from typing import Protocol

from aiohttp import ClientResponse

from gate.proxy.client import Client

MAX_UNSENT_BYTES = 64 << 10
"""For a slow client. Past it, the engine's socket is not read."""


class Filter(Protocol):
    """What a pump needs of a reader."""

    stopped: bool
    batch_bytes: int

    @property
    def release_at(self) -> float | None: ...

    def feed(self, data: bytes) -> bytes:
        """Returning the very object that it was given means that nothing else has changed either."""

    def release(self) -> bytes: ...


class Unchanged:
    stopped = False
    batch_bytes = 0
    release_at = None

    def feed(self, data: bytes) -> bytes:
        return data

    def release(self) -> bytes:
        return b""


class Pump(asyncio.Protocol):
    def __init__(
        self,
        source: ClientResponse,
        reader: Filter,
        client: Client,
        clock: Callable[[], float] = time.monotonic,
        *,
        may_batch: bool = False,
    ) -> None:
        """`may_batch` needs an engine that closes the socket after the reply: that ends the last wait."""
        self._source, self._content = source, source.content
        self._reader, self._client, self._clock = reader, client, clock
        self._may_batch = may_batch
        self._batch_bytes = 0
        self._at_chunk_start = False
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._socket: asyncio.Transport | None = None
        self._is_over = self._is_complete = False
        self._error: Exception | None = None
        self._feed, self._write = reader.feed, client.transport.write
        self._unsent = client.transport.get_write_buffer_size

    async def run(self) -> bool:
        """Return whether the body broke off. The engine's reply is closed or released afterwards."""
        try:
            self._take_parsed()
            connection = self._source.connection
            if not self._is_over and connection and connection.transport:
                self._socket = connection.transport
                self._parser: asyncio.Protocol = self._socket.get_protocol()  # type: ignore[assignment]
                self._socket.set_protocol(self)
                await self._wait()
        finally:
            self._end()
            # A broken connection leaves this object in a cycle, which must not keep the request's body.
            self._reader = Unchanged()
            self._feed = self._reader.feed
        if self._error:
            raise self._error
        return not self._is_complete

    async def _wait(self) -> None:
        while not self._is_over:
            await self._wake.wait()
            self._wake.clear()
            if not self._is_over:
                await self._client.request.writer.drain()
                if self._socket and not self._is_over:
                    self._socket.resume_reading()

    def data_received(self, raw: bytes) -> None:
        try:
            size, _, rest = raw.partition(b"\r\n")
            if not (self._at_chunk_start and size == b"%x" % (len(rest) - 2) and size != b"0"):
                self._receive_slowly(raw)
            elif (out := self._feed(data := rest[:-2])) is data and self._client.is_chunked:
                self._write(raw)
                if self._unsent() > MAX_UNSENT_BYTES:
                    self._pause()
            else:
                self._deliver(out)
        except Exception as error:
            self._error = ConnectionResetError() if self._client.transport.is_closing() else error
            self._end()

    def _receive_slowly(self, raw: bytes) -> None:
        data = _unchunk(raw)
        if data and self._at_chunk_start:
            self._deliver(self._feed(data))
            return
        self._parser.data_received(raw)
        # aiohttp took the same bytes for framing as we did, so it is between two chunks.
        self._at_chunk_start = self._take_parsed() == data and bool(data)

    def _take_parsed(self) -> bytes:
        content, parts = self._content, []
        while content.exception() is None and (data := content.read_nowait()):
            parts.append(data)
        if data := b"".join(parts):
            self._deliver(self._feed(data))
        if content.is_eof() or content.exception():
            self._end()
        return data

    def _deliver(self, out: bytes) -> None:
        reader = self._reader
        self._client.write(out)
        if reader.stopped:
            self._end()
            return
        if self._unsent() > MAX_UNSENT_BYTES:
            self._pause()
        if reader.release_at is not None and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(
                reader.release_at - self._clock(), self._release
            )
        if self._may_batch and abs(reader.batch_bytes - self._batch_bytes) > self._batch_bytes / 2:
            self._batch(reader.batch_bytes)

    def _release(self) -> None:
        self._timer, due = None, self._reader.release_at
        self._deliver(self._reader.release() if due is not None and due <= self._clock() + 0.01 else b"")

    def _batch(self, size: int) -> None:
        """Have the kernel wake us only once this much has arrived."""
        connection, self._batch_bytes = self._source.connection, size
        if connection and connection.transport:
            with contextlib.suppress(OSError):
                engine_socket = connection.transport.get_extra_info("socket")
                engine_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _pause(self) -> None:
        if (connection := self._source.connection) and connection.transport:
            connection.transport.pause_reading()
            self._wake.set()

    def _end(self) -> None:
        if self._is_over:
            return
        self._is_over, self._is_complete = True, self._content.at_eof()
        if self._timer:
            self._timer.cancel()
        if self._socket and not self._socket.is_closing():
            self._socket.set_protocol(self._parser)  # the connection may go on to serve another request
        self._source.close()  # aborts the generation, if it is still running
        self._wake.set()

    def eof_received(self) -> bool | None:
        return self._parser.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser.connection_lost(exc)
        if not self._is_over:
            self._take_parsed()
            self._end()

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._parser.resume_writing()


def _unchunk(raw: bytes) -> bytes | None:
    """The data of `raw`, if it is nothing but whole chunks, none of them the last."""
    *lines, rest = raw.split(b"\r\n")
    sizes, chunks = lines[::2], lines[1::2]
    if rest or not all(chunks) or sizes != [b"%x" % len(chunk) for chunk in chunks]:
        return None
    return b"".join(chunks)
