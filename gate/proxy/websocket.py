"""Bridges a WebSocket, message by message."""

import asyncio

import aiohttp
from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, hdrs, web

from gate.proxy.upstream import Upstream

MAX_MESSAGE_BYTES = 64 << 20

_HANDSHAKE = (
    hdrs.SEC_WEBSOCKET_KEY,
    hdrs.SEC_WEBSOCKET_VERSION,
    hdrs.SEC_WEBSOCKET_PROTOCOL,
    hdrs.SEC_WEBSOCKET_EXTENSIONS,
)
_Socket = web.WebSocketResponse | ClientWebSocketResponse


def is_wanted(request: web.BaseRequest) -> bool:
    return request.method == hdrs.METH_GET and request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


async def bridge(request: web.BaseRequest, upstream: Upstream) -> web.StreamResponse:
    """Raises one of the upstream's `FAILURES` if the engine cannot be reached."""
    headers = upstream.headers_of(request)
    offered = ",".join(headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
    for name in _HANDSHAKE:
        headers.popall(name, None)
    try:
        engine = await upstream.session.ws_connect(
            upstream.url_of(request.rel_url.raw_path_qs),
            headers=headers,
            protocols=offered.replace(",", " ").split(),
            autoping=False,
            max_msg_size=MAX_MESSAGE_BYTES,
        )
    except aiohttp.WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status if refusal.status != 101 else 502)
    async with engine:
        protocols = [engine.protocol] if engine.protocol else []
        client = web.WebSocketResponse(
            protocols=protocols, autoping=False, compress=False, max_msg_size=MAX_MESSAGE_BYTES
        )
        await client.prepare(request)
        await asyncio.gather(_forward(client, engine), _forward(engine, client))
    return client


async def _forward(source: _Socket, target: _Socket) -> None:
    code, reason = int(WSCloseCode.INTERNAL_ERROR), ""
    try:
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await target.send_frame(message.data, message.type)
            else:
                break
        if message.type is WSMsgType.CLOSING:
            return  # the other direction has ended, and is closing both
        if message.type is WSMsgType.CLOSE:
            code, reason = message.data or int(WSCloseCode.OK), message.extra or ""
    except ConnectionError:
        pass
    await target.close(code=code, message=reason.encode())
