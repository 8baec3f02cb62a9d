"""The engine's address, the request that it is sent, and the connections that wait for the next one."""

import time
from collections import deque
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, hdrs, web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from gate.dialects.call import Parts
from gate.errors import UserError
from gate.proxy.connection import Body, Connection
from gate.proxy.dial import CONNECT_SECONDS, Dialer

IDLE_SECONDS = 3
"""Both engines close an idle connection after 5 s, and a request that meets that close is lost."""
SLICE_BYTES = 1 << 20

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Transfer-Encoding", "Upgrade", "Expect"),
)

FAILURES = (aiohttp.ClientError, OSError)


def parse_url(text: str) -> URL:
    """The engine's address, with or without the `/v1` that OpenAI clients are given."""
    try:
        url = URL(text.strip())
    except ValueError as error:
        raise UserError(f"--upstream: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or url.query_string:
        raise UserError("--upstream must be a URL like http://127.0.0.1:8001")
    if url.user or url.password:
        raise UserError("--upstream may hold no credentials: each caller's own are passed on")
    return url.with_path(url.raw_path.rstrip("/").removesuffix("/v1"), encoded=True)


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    kept = CIMultiDict(headers)
    for value in kept.getall(hdrs.CONNECTION, ()):
        for name in value.split(","):
            kept.popall(name.strip(), None)
    for name in _HOP_BY_HOP:
        kept.popall(name, None)
    return kept


class Upstream:
    def __init__(self, url: URL) -> None:
        self.url = url
        self._dialer = Dialer(url)
        self.is_local = self._dialer.is_local
        self._path = url.raw_path.rstrip("/")
        self._idle: deque[tuple[float, Connection]] = deque()
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_refuse_redirects,),
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT),
        )
        """For WebSockets and the gate's own questions."""

    def url_of(self, target: str) -> URL:
        """`target` starts with a slash, so whatever else it holds, the host stays the engine's."""
        return URL(str(self.url).rstrip("/") + target, encoded=True)

    def headers_of(self, request: web.BaseRequest) -> CIMultiDict[str]:
        headers = end_to_end(request.headers)
        # A server elsewhere may route by name; one in the pod redirects by it.
        if not self.is_local or hdrs.HOST not in headers:
            headers[hdrs.HOST] = self.url.host_port_subcomponent or ""
        return headers

    async def send(self, request: web.BaseRequest, headers: CIMultiDict[str], body: Body) -> Connection:
        """Send the client's request with these headers and this body. Raises `OSError`."""
        size = sum(map(len, body)) if isinstance(body, list) else request.content_length
        is_chunked = size is None and body is not None
        if is_chunked:
            headers[hdrs.TRANSFER_ENCODING] = "chunked"
        elif size is not None:
            headers[hdrs.CONTENT_LENGTH] = str(size)
        if isinstance(body, list) and size and size > SLICE_BYTES and self.url.scheme == "https":
            body = _in_slices(body)  # or it would be encrypted in one go, into two more copies
        lines = [f"{request.method} {self._path}{request.rel_url.raw_path_qs} HTTP/1.1"]
        lines += map(": ".join, headers.items())
        head = ("\r\n".join(lines) + "\r\n\r\n").encode(errors="surrogateescape")
        if connection := self._reuse():
            try:
                await connection.send(head, body, is_chunked=is_chunked)
                return connection
            except OSError:  # perhaps it was closing; only a request that changes nothing may go twice
                if body is not None or request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
                    raise
        connection = await self._dialer.dial(lambda: Connection(self._keep))
        await connection.send(head, body, is_chunked=is_chunked)
        return connection

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].abort()
        await self.session.close()

    def _keep(self, connection: Connection) -> None:
        self._idle.append((time.monotonic() + IDLE_SECONDS, connection))

    def _reuse(self) -> Connection | None:
        idle, now = self._idle, time.monotonic()
        while idle and idle[0][0] < now:
            idle.popleft()[1].abort()
        while idle:
            if not (connection := idle.pop()[1]).transport.is_closing():
                return connection
        return None


async def _in_slices(parts: Parts) -> AsyncIterator[bytes]:
    for part in parts:
        for start in range(0, len(part), SLICE_BYTES):
            yield bytes(memoryview(part)[start : start + SLICE_BYTES])


async def _refuse_redirects(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
    """For `ws_connect`, which would follow one to any host."""
    response = await handler(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response
