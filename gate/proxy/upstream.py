"""The connection to the engine. aiohttp's client defaults would change requests, so nearly all are off."""

import traceback
from collections.abc import AsyncIterable, AsyncIterator
from ipaddress import ip_address
from itertools import groupby

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from gate.dialects.call import Parts
from gate.errors import UserError

MAX_HEADER_BYTES = 64 << 10
MAX_HEADERS = 512
CONNECT_SECONDS = 10
IDLE_SECONDS = 3
"""Both engines close an idle connection after 5 s, and a request that meets that close is lost."""
_SMALL_BYTES = 128 << 10
_SLICE_BYTES = 1 << 20

_HOP_BY_HOP = (
    *("Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection"),
    *("TE", "Trailer", "Transfer-Encoding", "Upgrade", "Expect"),
)

Body = Parts | AsyncIterable[bytes] | None
FAILURES = (aiohttp.ClientError, TimeoutError)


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


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The headers that a proxy passes on."""
    kept = headers.copy()
    for name in (*_HOP_BY_HOP, *",".join(headers.getall(hdrs.CONNECTION, ())).split(",")):
        kept.popall(name.strip(), None)
    return kept


class Upstream:
    def __init__(self, url: URL) -> None:
        self.url = url
        self._never_reuses = False
        self.is_local = url.scheme == "http" and _is_loopback(url.host or "")
        self._prefix = str(url).rstrip("/")
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            middlewares=(_refuse_redirects,),
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )

    def url_of(self, target: str) -> URL:
        """`target` starts with a slash, so whatever else it holds, the host stays the engine's."""
        return URL(self._prefix + target, encoded=True)

    def headers_of(self, request: web.BaseRequest) -> CIMultiDict[str]:
        headers = end_to_end(request.headers)
        if not self.is_local:  # a server elsewhere may route by name; one in the pod redirects by it
            headers.popall(hdrs.HOST, None)
        return headers

    async def send(self, request: web.BaseRequest, headers: CIMultiDict[str], body: Body) -> ClientResponse:
        """Send the client's request with these headers and this body. Raises one of `FAILURES`."""
        data: object = body
        if isinstance(body, list):
            size = sum(map(len, body))
            headers[hdrs.CONTENT_LENGTH] = str(size)
            data = b"".join(body) if size <= _SMALL_BYTES else _without_copying(body)
        if self._never_reuses:
            headers[hdrs.CONNECTION] = "close"
        url = self.url_of(request.rel_url.raw_path_qs)
        try:
            response = await self.session.request(
                request.method, url, headers=headers, data=data, allow_redirects=False, middlewares=()
            )
        except FAILURES as error:
            _clear_frames(error)
            raise
        # llama.cpp closes its connection after each stream without saying so, and the next request is lost.
        self._never_reuses |= response.headers.get(hdrs.SERVER) == "llama.cpp"
        return response


def _clear_frames(error: BaseException | None) -> None:
    """aiohttp's frames hold their own errors: a cycle that would keep the body until a collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__


async def _refuse_redirects(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
    """For `ws_connect`, which would follow one to any host."""
    response = await handler(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response


async def _without_copying(parts: Parts) -> AsyncIterator[bytes | memoryview]:
    """Small parts joined, and large ones in slices."""
    for is_small, group in groupby(parts, lambda part: len(part) <= _SMALL_BYTES):
        for part in [b"".join(group)] if is_small else group:
            for start in range(0, len(part), _SLICE_BYTES):
                yield memoryview(part)[start : start + _SLICE_BYTES]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
