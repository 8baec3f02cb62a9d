"""Everything that is not a generation goes through unchanged, and to the engine alone."""

import asyncio
import gzip
import hashlib
import json

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.rig import CHAT, HEALTHY, request


async def mirror(request):
    digest = hashlib.sha256(await request.read()).hexdigest()
    seen = {"method": request.method, "target": request.raw_path, "body": digest}
    response = web.json_response(seen | {"headers": list(request.headers.items())}, status=207)
    response.headers.extend([("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
    return response


async def raw_exchange(gate, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", gate.running.port)
    writer.write(data)
    try:
        return await asyncio.wait_for(reader.read(), 10)
    finally:
        writer.close()


@pytest.mark.parametrize(
    ("method", "target"),
    [
        ("GET", "/a/../b%7E?q=%2F&x"),
        ("GET", CHAT),
        ("POST", f"{CHAT}/batch"),
        ("POST", "/v1/messages/count_tokens"),
        ("DELETE", "//localhost/v1/responses/1"),
        ("PATCH", "/metrics"),
    ],
)
async def test_method_target_headers_and_body_arrive_as_sent(start, method, target):
    gate = await start(upstream=mirror)
    headers = {"Host": "model.internal", "Authorization": "x" * 20_000}

    async def send(url):
        url = URL(url + target, encoded=True)
        async with gate.session.request(method, url, data=b"\xff body", headers=headers) as response:
            return response.status, response.headers.getall("Set-Cookie"), await response.json()

    assert await send(gate.url) == await send(gate.upstream)


async def test_no_header_is_invented_and_no_cookie_is_shared(start):
    gate = await start(upstream=mirror)
    head = b"GET / HTTP/1.1\r\nHost: h\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\n\r\n"

    replies = [await raw_exchange(gate, head) for _ in range(2)]

    assert json.loads(replies[1].partition(b"\r\n\r\n")[2])["headers"] == [["Host", "h"]]


async def test_a_header_that_is_not_utf8_arrives_as_sent(start):
    gate = await start(upstream=mirror)

    reply = await raw_exchange(gate, b"GET / HTTP/1.0\r\nX-Title: caf\xe9\r\n\r\n")

    assert ["X-Title", "caf\udce9"] in json.loads(reply.partition(b"\r\n\r\n")[2])["headers"]


async def test_neither_an_absolute_target_nor_a_redirect_leads_to_another_host(start, listen):
    visits = []

    async def elsewhere(request):
        visits.append(request)
        return web.Response()

    other = await listen(elsewhere)

    async def redirect(request):
        return web.Response(status=307, headers={"Location": other})

    gate = await start(upstream=redirect)
    for method, path in (("GET", "/x"), ("POST", CHAT)):
        head = (
            f"{method} {other}{path} HTTP/1.1\r\nHost: {other[7:]}\r\nConnection: close\r\nContent-Length: 2"
        )
        assert (await raw_exchange(gate, f"{head}\r\n\r\n{{}}".encode())).startswith(b"HTTP/1.1 307")
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await gate.session.ws_connect(gate.url + "/v1/realtime")
    assert not visits


async def test_an_upload_is_streamed(start):
    first_part = asyncio.Event()

    async def count(request):
        size = len(await request.content.readany())
        first_part.set()
        return web.json_response(size + len(await request.content.read()))

    async def upload():
        yield b"x" * 1000
        await first_part.wait()
        for _ in range(80):
            yield b"y" * 100_000

    gate = await start(upstream=count)
    async with gate.session.post(
        gate.url + "/v1/audio/transcriptions", data=upload(), expect100=True
    ) as response:
        assert await response.json() == 8_001_000


async def test_head_and_empty_replies_leave_the_connection_usable(start):
    async def engine(request):
        return web.Response(status=int(request.path[1:]), body=b"body")

    gate = await start(upstream=engine)
    for method, status, body in (
        ("HEAD", 200, b""),
        ("GET", 204, b""),
        ("GET", 304, b""),
        ("GET", 200, b"body"),
    ):
        async with gate.session.request(method, f"{gate.url}/{status}") as response:
            assert (response.status, await response.read()) == (status, body)


async def test_a_compressed_reply_stays_compressed(start, mode):
    body = gzip.compress(b'{"choices": []}')

    async def engine(request):
        return web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})

    gate = await start(mode, engine, "vllm")

    assert (await gate.ask({})).body == body
    assert (await gate.logged())["reason"] == "compressed"


@pytest.mark.parametrize("header", ["", "Connection: keep-alive\r\n"])
async def test_an_http_1_0_client_gets_a_stream_without_chunks_and_then_a_close(start, mode, header):
    gate = await start(mode)
    body = json.dumps(request(HEALTHY | {"delay_ms": 1}, stream=True))

    reply = await raw_exchange(
        gate, f"POST {CHAT} HTTP/1.0\r\n{header}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )

    assert all(event.startswith(b"data: ") for event in reply.partition(b"\r\n\r\n")[2].split(b"\n\n")[:-1])
    assert reply.endswith(b"[DONE]\n\n")


async def test_a_websocket_is_bridged_with_its_protocol_and_close_code(start):
    async def echo(request):
        if "Authorization" not in request.headers:
            return web.Response(status=401)
        socket = web.WebSocketResponse(protocols=["realtime"], max_msg_size=0)
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"bye")
        return socket

    gate = await start(upstream=echo)
    url, large = gate.url + "/v1/realtime", b"\0" * 5_000_000
    options = {"protocols": ["other", "realtime"], "headers": {"Authorization": "k"}, "max_msg_size": 0}
    async with gate.session.ws_connect(url, **options) as socket:
        await socket.send_str("Grüße")
        await socket.send_bytes(large)
        assert (socket.protocol, await socket.receive_str(), await socket.receive_bytes()) == (
            "realtime",
            "Grüße",
            large,
        )
        closing = await socket.receive()
    assert (closing.data, closing.extra) == (4001, "bye")
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await gate.session.ws_connect(url)
