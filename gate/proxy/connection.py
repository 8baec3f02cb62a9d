"""One HTTP/1.1 connection to the engine, on httptools.

aiohttp's client would cost a fifth of each request, and cannot hand over a token without waking a task.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterable, Callable

import httptools
from aiohttp import hdrs
from multidict import CIMultiDict

from gate.dialects.call import Parts

MAX_HEAD_BYTES = 1 << 20
"""Of a reply's status line and headers together."""
LAST_CHUNK = b"0\r\n\r\n"

Body = Parts | AsyncIterable[bytes] | None


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Connection(asyncio.Protocol):
    """Carries one request at a time. Its attributes describe the current reply."""

    transport: asyncio.Transport
    status: int
    reason: str
    headers: CIMultiDict[str]

    def __init__(self, keep: "Callable[[Connection], None]") -> None:
        """`keep` is given the connection whenever it is ready for another request."""
        self.is_over = self.is_complete = True
        self.is_between_chunks = False
        """Whether the bytes so far end with a whole chunk, so that further ones may bypass the parser."""
        self._keep = keep
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser: httptools.HttpResponseParser | None = None
        self._is_reusable = self._was_paused = False
        self._upload: asyncio.Task[None] | None = None
        self._writable: asyncio.Future[None] | None = None

    async def send(self, head: bytes, body: Body, *, is_chunked: bool) -> None:
        """Return once the reply's headers are here, or raise `OSError`. `release` must follow a return."""
        self.is_over = self.is_complete = self.is_between_chunks = self._is_reusable = False
        self._wants_body, self._head_bytes = not head.startswith(b"HEAD "), 0
        self._has_head = asyncio.get_running_loop().create_future()
        try:
            if self.transport.is_closing():
                self._break()
            elif body is None or isinstance(body, list):
                self.transport.writelines([head, *(body or ())])
            else:
                self.transport.write(head)
                self._upload = asyncio.create_task(self._stream(body, is_chunked=is_chunked))
            if not await self._has_head:
                raise ConnectionResetError("the engine sent no reply")
        except BaseException:
            self.abort()
            raise

    def take(self) -> bytes:
        """What has arrived of the body since the last call."""
        data = b"".join(self._body)
        self._body.clear()
        return data

    def release(self) -> None:
        """Done with the reply. If it is not over, the close makes the engine stop generating."""
        self._body.clear()
        transport = self.transport
        is_idle = not (self._upload or transport.is_closing() or transport.get_write_buffer_size())
        if self._is_reusable and is_idle:
            self._keep(self)
        else:
            self.abort()

    def abort(self) -> None:
        self._is_reusable = False
        self.transport.abort()
        if self._upload:
            self._upload.cancel()

    def pause(self) -> None:
        """The engine may finish and start its idle timer unseen, so no further request may follow."""
        self._was_paused = True
        self.transport.pause_reading()

    def wake_after(self, size: int) -> None:
        """Have the kernel gather so many bytes for a read. Only the engine's close ends the last wait."""
        with contextlib.suppress(OSError, AttributeError):  # it has closed already
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    async def _stream(self, body: AsyncIterable[bytes], *, is_chunked: bool) -> None:
        try:
            async for data in body:
                self.transport.write(chunk(data) if is_chunked and data else data)
                if self._writable:
                    await self._writable
            self.transport.write(LAST_CHUNK if is_chunked else b"")
        except Exception:  # the client's body broke off, or the engine has gone
            self.transport.abort()
        finally:
            self._upload = None

    # Called by the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]
        self._parser = httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        assert self._parser
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._break()
            return
        self.is_between_chunks &= data.endswith(b"\n")
        if not self.is_over and not self._has_head.done():
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._break()

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser = None  # which holds this object
        if not self.is_over and exc is None and self._has_head.done() and not self._has_head.cancelled():
            is_chunked = "chunked" in self.headers.get(hdrs.TRANSFER_ENCODING, "").lower()
            self.is_complete = not is_chunked and hdrs.CONTENT_LENGTH not in self.headers
        self._break()

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable and not writable.done():
            writable.set_result(None)

    def _break(self) -> None:
        if not self.is_over and not self._has_head.done():
            self._has_head.set_result(False)
        self.is_over = True
        self.abort()

    # Called by the parser

    def on_message_begin(self) -> None:
        if self.is_over:
            raise ValueError("a reply to no request")
        self.reason, self.headers = "", CIMultiDict()

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode(errors="ignore")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._has_head.done():  # or it is a trailer
            self.headers.add(name.decode(), value.decode(errors="ignore"))

    def on_headers_complete(self) -> None:
        assert self._parser
        self.status = self._parser.get_status_code()
        if self.status >= 200:
            self._has_head.set_result(True)
            # The parser cannot know that no body follows, so the connection is of no further use.
            self.is_over = self.is_complete = not self._wants_body

    def on_chunk_header(self) -> None:
        self.is_between_chunks = False

    def on_chunk_complete(self) -> None:
        self.is_between_chunks = True

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status >= 200:
            self.is_over = self.is_complete = True
            # Without saying so, llama.cpp closes after each stream, and uvicorn after an exception's reply.
            may_close = self.headers.get(hdrs.SERVER) == "llama.cpp" or self.status >= 400
            self._is_reusable = self._parser.should_keep_alive() and not (may_close or self._was_paused)
