"""The reply to one client."""

import contextlib
import socket
import struct
from collections.abc import Callable, Mapping

from aiohttp import HttpVersion11, hdrs, web
from multidict import CIMultiDict

from gate.proxy.connection import Connection, chunk
from gate.proxy.upstream import end_to_end

_ONLY_FOR_STREAMS = (hdrs.CONTENT_TYPE, hdrs.CONTENT_LENGTH, hdrs.CACHE_CONTROL, "X-Accel-Buffering")


class Client:
    """Streamed bytes go straight to the transport: waking the handler's task costs more than all the rest."""

    def __init__(self, request: web.BaseRequest, is_draining: Callable[[], bool]) -> None:
        if request.transport is None:
            raise ConnectionResetError
        self.request = request
        self.transport = request.transport
        self.response: web.StreamResponse | None = None
        self.is_chunked = False
        self._is_draining = is_draining

    async def begin(self, source: Connection, extra: Mapping[str, str], *, may_change: bool = False) -> None:
        """Send the engine's status and headers."""
        headers = end_to_end(source.headers)
        headers.update(extra)
        if may_change:
            headers.popall(hdrs.CONTENT_LENGTH, None)
        response = web.StreamResponse(status=source.status, reason=source.reason, headers=headers)
        if self.request.version < HttpVersion11 and hdrs.CONTENT_LENGTH not in headers:
            response.force_close()  # only the close ends the body, and aiohttp would honour a keep-alive
        await self._prepare(response)
        self.is_chunked = hdrs.TRANSFER_ENCODING in response.headers

    def write(self, data: bytes) -> None:
        if data and not self.transport.is_closing():
            self.transport.write(chunk(data) if self.is_chunked else data)

    async def finish(self, *, is_broken: bool) -> None:
        assert self.response
        if not is_broken:
            await self.response.write_eof()
            return
        if not self.is_chunked and self.response.content_length is None:
            # To an HTTP/1.0 client a close means "complete"; only a reset does not.
            with contextlib.suppress(OSError, AttributeError):
                linger = struct.pack("ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, linger
                )
        self.transport.close()

    async def respond(
        self,
        status: int,
        body: bytes,
        of_stream: CIMultiDict[str] | None = None,
        extra: Mapping[str, str] = {},
    ) -> None:
        """Send JSON in one piece, with the headers of the engine's stream, if it came from one."""
        headers = end_to_end(of_stream) if of_stream else CIMultiDict[str]()
        for name in _ONLY_FOR_STREAMS:
            headers.popall(name, None)
        headers.update({hdrs.CONTENT_TYPE: "application/json", **extra})
        await self._prepare(web.Response(status=status, body=body, headers=headers))
        await self.finish(is_broken=False)

    async def _prepare(self, response: web.StreamResponse) -> None:
        if self._is_draining():
            response.force_close()  # or a gateway's pool would keep this pod busy for ever
        self.response = response
        await response.prepare(self.request)
