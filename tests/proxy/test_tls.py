"""An https upstream. The gate runs as a process, since uvloop brings its own TLS layer."""

import asyncio
import hashlib
import json
import re
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme
from aiohttp import web

from gate.demo.engine import Engine
from tests.process import gate_process
from tests.rig import CHAT, HEALTHY, REASONING_LOOP, attempts, post, request


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def listen_securely(listen, tls):
    async def listen_securely(app):
        return (await listen(app, ssl_context=tls)).replace("http", "https")

    return listen_securely


@pytest.fixture
def trust(authority, tmp_path):
    """The environment of a gate that trusts the engine's certificate."""
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}


async def test_an_https_upstream_is_verified_and_enforced(listen_securely, session, trust):
    upstream = await listen_securely(Engine().app) + "/v1"

    async with (
        gate_process(upstream, "mode: enforce", env=trust) as trusting,
        gate_process(upstream, "mode: enforce") as wary,
    ):
        for stream in (False, True, True):
            body = request(attempts(REASONING_LOOP, HEALTHY), stream=stream)
            assert (await post(session, trusting.url + CHAT, body)).mark == ("recovered", 2)
        assert (await post(session, wary.url + CHAT, body)).status == 502


async def test_a_slow_client_gets_the_end_of_a_reply_whose_engine_has_hung_up(stack, session, tls, trust):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server.settimeout(30)

    def reply(size):
        with tls.wrap_socket(server.accept()[0], server_side=True) as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(size))

    async def read_slowly(url):
        size = 0
        async with session.get(url) as response:
            async for data in response.content.iter_chunked(1 << 16):
                size += len(data)
                await asyncio.sleep(0.005)
        return size

    # Whether the gate is waiting for the client just as the engine hangs up depends on the size.
    sizes = list(range(6_000_000, 12_000_000, 750_000))
    async with gate_process(f"https://127.0.0.1:{server.getsockname()[1]}", env=trust) as gate:
        with ThreadPoolExecutor(len(sizes)) as engine:
            engine.map(reply, sizes)
            assert sorted(await asyncio.gather(*(read_slowly(gate.url) for _ in sizes))) == sizes


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_large_body_arrives_whole_and_is_not_copied_to_be_encrypted(listen_securely, session, trust):
    body = json.dumps(request({}, image="A" * 40_000_000)).encode()

    async def digest(request):
        return web.Response(body=hashlib.sha256(await request.read()).digest())

    def peak_bytes():
        status = Path(f"/proc/{gate.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10

    async with gate_process(await listen_securely(digest), env=trust) as gate:
        before = peak_bytes()

        assert (await post(session, gate.url + CHAT, body)).body == hashlib.sha256(body).digest()
        assert peak_bytes() - before < 2 * len(body)
