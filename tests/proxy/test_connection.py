"""HTTP as engines may speak it: in any framing, split anywhere, and broken anywhere."""

import asyncio
import itertools
import socket
from types import SimpleNamespace

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from gate.proxy import upstream
from gate.proxy.client import Client
from gate.proxy.connection import LAST_CHUNK, MAX_HEAD_BYTES, Connection, chunk
from gate.proxy.dial import Dialer
from gate.proxy.pump import Pump
from gate.recovery.reader import Passage
from tests.dialects.test_sse import cut_at
from tests.process import gate_process, until
from tests.rig import CHAT, post, request

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nHello"
HANG_UP = None


class Wire(asyncio.Transport):
    """Stands for a socket, so that a test decides where each read ends."""

    def __init__(self, protocol=None):
        self.protocol, self.written, self.is_closed = protocol, b"", False

    def write(self, data):
        self.written += data

    def set_protocol(self, protocol):
        self.protocol = protocol

    def abort(self):
        self.is_closed = True

    def is_closing(self):
        return self.is_closed

    def get_write_buffer_size(self):
        return 0


async def relay(reads):
    """What a client is sent of a chunked body that arrives in these reads, and whether it broke off."""
    connection = Connection(keep=print)
    connection.connection_made(engine := Wire(connection))
    sending = asyncio.create_task(connection.send(b"GET ", None, is_chunked=False))
    await asyncio.sleep(0)
    connection.data_received(CHUNKED)
    await sending
    client = Client(SimpleNamespace(transport=Wire()), bool)
    client.is_chunked = True
    pumping = asyncio.create_task(Pump(connection, Passage(), client).run())
    await asyncio.sleep(0)
    for data in reads:
        engine.protocol.data_received(data)
    engine.protocol.connection_lost(None)
    return unchunked(client.transport.written), await pumping


def unchunked(framed):
    body = b""
    while framed:
        line, _, rest = framed.partition(b"\r\n")
        size = int(line, 16)
        assert size
        assert rest[size : size + 2] == b"\r\n"
        body, framed = body + rest[:size], rest[size + 2 :]
    return body


like_framing = st.lists(st.sampled_from([b"\r\n", b"\n\n", b"0", b"2", b"a", chunk(b"\n\n")]), min_size=1)


@given(st.lists(like_framing.map(b"".join), max_size=6), st.lists(st.integers(0, 99)), st.integers(0, 30))
def test_any_split_gives_the_same_body_and_a_lost_end_shows(chunks, points, lost):
    frames = [*map(chunk, chunks), LAST_CHUNK]
    raw = b"".join(frames)[: -lost or None]
    between_frames = [end for end in itertools.accumulate(map(len, frames)) if end <= len(raw)]

    for cuts in (points, between_frames, points + between_frames, range(len(raw))):
        body, is_broken = asyncio.run(relay(cut_at(raw, cuts)))
        assert is_broken == bool(lost)
        assert b"".join(chunks).startswith(body) if lost else body == b"".join(chunks)


@pytest.mark.parametrize("size", [0x2A, 0x221, 0x1010])
async def test_the_start_of_a_chunk_is_never_taken_for_a_shorter_one(size):
    body = b"\n" * size  # so that any part of it ends as an event does
    raw = chunk(body)

    for end in range(1, len(raw)):
        reads = [chunk(b"first"), raw[:end], raw[end:], LAST_CHUNK]  # the first chunk is always parsed
        assert await relay(reads) == (b"first" + body, False)


@pytest.fixture
def raw_engine(stack):
    """An engine that answers each request's head with the next of these steps, and the heads it got."""

    async def raw_engine(*replies):
        replies, heads, numbers = list(replies), [], itertools.count()

        async def serve(reader, writer):
            number = next(numbers)
            stack.callback(writer.close)
            while head := await reader.read(1 << 16):
                heads.append((number, head))
                for step in replies.pop(0):
                    if step is HANG_UP:
                        return writer.close()
                    writer.write(step)
                    await asyncio.sleep(0.01)
            return None

        server = await asyncio.start_server(serve, "127.0.0.1", 0)
        stack.callback(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads

    return raw_engine


async def get(gate):
    async with gate.session.get(gate.url + "/x") as response:
        return response.status, await response.read()


@pytest.mark.parametrize(
    "steps",
    [
        [bytes([byte]) for byte in HELLO],
        [b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n", HELLO],
        [OK + b"\r\nHel", b"lo", HANG_UP],
        [CHUNKED, b"3;name=value\r\nHel\r\n", b"02\r\nlo\r\n", b"0\r\nTrailer-Field: 1\r\n\r\n"],
        [HELLO + OK + b"Content-Length: 6\r\n\r\nsecret"],
        [HELLO, OK + b"Content-Length: 6\r\n\r\nsecret"],
        [b"HTTP/1.0 200\r\nX-Title: caf\xe9\r\nContent-Length: 5\r\n\r\nHello"],
    ],
    ids=["bytewise", "interim", "until the close", "rare chunks", "a surplus", "a late surplus", "old"],
)
async def test_a_reply_in_any_framing_arrives_whole_and_leaves_nothing_behind(start, raw_engine, steps):
    url, _ = await raw_engine(steps, steps)
    gate = await start(upstream=url)

    assert await get(gate) == (200, b"Hello")
    await asyncio.sleep(0.05)
    assert await get(gate) == (200, b"Hello")


@pytest.mark.parametrize(
    "steps",
    [[HANG_UP], [OK, HANG_UP], [b"SSH-2.0\r\n"], [OK + b"X: " + b"x" * 2 * MAX_HEAD_BYTES]],
    ids=["nothing", "half a head", "not HTTP", "an endless head"],
)
async def test_a_reply_with_no_proper_head_gives_a_502(start, raw_engine, steps):
    url, _ = await raw_engine(steps)

    assert (await get(await start(upstream=url)))[0] == 502


@pytest.mark.parametrize(
    "steps", [[HELLO[:-1], HANG_UP], [CHUNKED, chunk(b"Hello"), HANG_UP], [CHUNKED, chunk(b"a"), b"junk\r\n"]]
)
async def test_a_body_that_breaks_off_does_not_look_complete(start, raw_engine, steps):
    url, _ = await raw_engine(steps)

    with pytest.raises(aiohttp.ClientPayloadError):
        await get(await start(upstream=url))


@pytest.mark.parametrize(
    ("head", "idle_seconds", "connections"),
    [
        (OK, 3, [0, 0]),
        (OK, 0, [0, 1]),
        (OK + b"Connection: close\r\n", 3, [0, 1]),
        (OK + b"Server: llama.cpp\r\n", 3, [0, 1]),
        (b"HTTP/1.1 400 Bad Request\r\n", 3, [0, 1]),
        (b"HTTP/1.1 500 Internal Server Error\r\n", 3, [0, 1]),
    ],
)
async def test_a_connection_is_reused_only_while_the_engine_is_sure_to_keep_it(
    start, raw_engine, monkeypatch, head, idle_seconds, connections
):
    monkeypatch.setattr(upstream, "IDLE_SECONDS", idle_seconds)
    url, heads = await raw_engine(*[[HELLO.replace(OK, head)]] * 2)
    gate = await start(upstream=url)

    assert [await get(gate), await get(gate)] == [(int(head.split()[1]), b"Hello")] * 2
    assert [number for number, _ in heads] == connections


async def test_a_connection_that_a_slow_client_held_up_is_not_reused(start, raw_engine):
    body = bytes(32 << 20)  # more than the sockets hold
    url, heads = await raw_engine([OK + b"Content-Length: %d\r\n\r\n" % len(body), body], [HELLO])
    gate = await start(upstream=url)

    async with gate.session.get(gate.url + "/x") as response:
        await asyncio.sleep(0.2)
        assert await response.read() == body

    assert await get(gate) == (200, b"Hello")
    assert [number for number, _ in heads] == [0, 1]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_connection_sends_small_writes_at_once(raw_engine, host):
    url, _ = await raw_engine()

    connection = await Dialer(URL(url).with_host(host)).dial(lambda: Connection(keep=print))

    assert connection.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    connection.abort()


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("POST", 502)])
async def test_only_a_harmless_request_is_sent_again_when_its_connection_closes(
    start, raw_engine, method, status
):
    url, _ = await raw_engine([HELLO], [HANG_UP], [HELLO])
    gate = await start(upstream=url)
    await get(gate)

    async with gate.session.request(method, gate.url + "/x") as response:
        assert response.status == status


async def test_the_upstreams_path_goes_before_the_clients(start, raw_engine):
    url, heads = await raw_engine([HELLO])

    await get(await start(upstream=url + "/pod%201/"))

    assert heads[0][1].startswith(b"GET /pod%201/x HTTP/1.1\r\n")


async def test_a_connection_header_cannot_take_away_the_bodys_length(start, raw_engine):
    url, heads = await raw_engine([HELLO], [])
    gate = await start(upstream=url)

    await gate.post("/x", b"GET /hidden HTTP/1.1\r\n\r\n", {"Connection": "Content-Length"})

    await until(lambda: heads)
    assert b"\r\nContent-Length: 24\r\n" in heads[0][1]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refusal_that_comes_before_a_large_body_is_read_reaches_the_client(
    raw_engine, session, mode, stream
):
    refusal = b"HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno"
    url, _ = await raw_engine([refusal, HANG_UP])

    async with gate_process(url, mode, "--engine", "vllm") as gate:
        answer = await post(session, gate.url + CHAT, request({}, stream=stream, image="A" * 20_000_000))

    assert (answer.status, answer.body) == (401, b"no")
