"""Whatever breaks, the client gets the truth, and a broken reply never looks complete."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from gate.detector import Detector
from gate.dialects.chat import Chat
from gate.dialects.chat_reply import ChatReply
from gate.dialects.shapes import Shape
from gate.proxy import exchange
from gate.telemetry import metrics
from tests.process import free_port, until
from tests.rig import (
    APIS,
    CHAT,
    CUT,
    HEALTHY,
    LAP,
    MESSAGES,
    PROSE,
    REASONING_LOOP,
    THOUGHT,
    attempts,
    metric,
    post,
    request,
)

both_forms = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_forms
@pytest.mark.parametrize("path", APIS)
async def test_an_engine_that_is_down_gives_a_502_in_the_apis_shape(start, mode, path, stream):
    gate = await start(mode, f"http://127.0.0.1:{free_port()}", "vllm")

    answer = await gate.ask(HEALTHY, path, stream=stream)

    assert (answer.status, answer.json.get("type")) == (502, "error" if path == MESSAGES else None)
    assert "cannot be reached" in answer.json["error"]["message"]
    assert ((await gate.logged())["outcome"], (await gate.admin("/readyz")).status) == ("error", 503)


@both_forms
@pytest.mark.parametrize(
    "script", [{"status": 400}, {"status": 429}, {"status": 503}, {"text": "Hm", "then": "error"}]
)
@pytest.mark.parametrize("path", APIS)
async def test_the_engines_errors_keep_their_status_and_body(start, mode, path, script, stream):
    gate = await start(mode)

    answer = await gate.ask(script, path, stream=stream)

    alone = await post(gate.session, gate.upstream + path, request(script, path, stream=stream))
    assert (answer.status, answer.is_complete) == (alone.status, alone.is_complete)
    assert answer.json == alone.json if answer.status != 200 else len(answer.events) == len(alone.events)
    assert (await gate.logged())["outcome"] == "error"


@pytest.mark.parametrize("path", APIS)
@pytest.mark.parametrize("fault", ["reset", "eof"])
async def test_a_reply_that_breaks_off_does_not_look_complete(start, mode, path, fault):
    gate, script = await start(mode), {"text": THOUGHT + "Half of " + LAP * 20, "then": fault}

    whole, streamed = await gate.ask(script, path), await gate.ask(script, path, stream=True)

    assert whole.status == 502
    assert (streamed.is_complete, streamed.body.count(b"Wait")) == (fault == "eof", 20)
    assert (await gate.logged())["outcome"] == "error"


@both_forms
@pytest.mark.parametrize(
    "retry", [{"status": 503}, {"status": 400}, *({"then": f} for f in ("error", "reset", "abort", "eof"))]
)
@pytest.mark.parametrize("path", APIS)
async def test_a_retry_that_fails_gives_the_earlier_attempt_as_a_cut(start, path, retry, stream):
    gate = await start()

    answer = await gate.ask(attempts(REASONING_LOOP, retry), path, stream=stream)

    assert (answer.status, answer.is_complete, answer.mark) == (200, True, ("cut", 2))
    assert b"findings" in answer.body
    assert b'"error":{' not in answer.body


@both_forms
@pytest.mark.parametrize(
    "scripts",
    [
        [{"then": "stall"}],
        [{"text": THOUGHT + LAP * 20, "then": "stall"}],
        [REASONING_LOOP, {"then": "stall"}],
    ],
    ids=["before any text", "in a hold", "in a retry"],
)
async def test_a_client_that_leaves_closes_the_engines_socket(start, mode, scripts, stream):
    gate = await start(mode)
    script = attempts(*scripts) if "enforce" in mode else scripts[-1]
    asking = asyncio.create_task(gate.ask(script, stream=stream))
    await until(lambda: len(gate.sent) == (len(scripts) if "enforce" in mode else 1))
    await asyncio.sleep(0.02)

    asking.cancel()

    await until(lambda: not gate.engine.running)
    assert (await gate.logged())["ended"] == "abandoned"
    budget = gate.running.gateway.services.budget
    assert (budget.kept_bytes, budget.retries) == (0, 0)
    *children, root = gate.spans.get_finished_spans()
    assert max(span.end_time for span in children) <= root.end_time + 2e6  # a loop's times are rounded


async def test_a_client_that_leaves_in_its_upload_holds_nothing(start, mode):
    gate = await start(mode)
    _, writer = await asyncio.open_connection("127.0.0.1", gate.running.port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: h\r\nContent-Length: 1000\r\n\r\n{{".encode())
    await until(lambda: gate.running.gateway.generations)

    writer.close()

    assert (await gate.logged())["outcome"] == "abandoned"
    assert (gate.sent, gate.running.gateway.services.budget.kept_bytes) == ([], 0)


@pytest.mark.parametrize("path", [CHAT, "/files/large"])
async def test_a_slow_client_slows_the_engine_down_and_loses_nothing(start, mode, path):
    event, count, written = b'data: {"choices":[],"filler":"%b"}\n\n' % (b"x" * 30_000), 2000, []

    async def flood(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(count):
            await response.write(event)
            written.append(1)
            await asyncio.sleep(0)
        return response

    gate = await start(mode, flood, "vllm")
    async with gate.session.post(gate.url + path, json=request({}, stream=True)) as response:
        before = -1
        while len(written) != before:
            before = len(written)
            await asyncio.sleep(0.2)
        assert before < count / 2  # the rest is in the kernel's buffers
        assert await response.read() == event * count


@both_forms
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Detector, "feed"),
        (Chat, "read"),
        (Chat, "obstacle"),
        (Chat, "additions"),
        (ChatReply, "__init__"),
        (Shape, "learn"),
        (ChatReply, "add"),
        (ChatReply, "whole"),
        (metrics, "generation"),
        (exchange.Trace, "attempt"),
        (exchange.Trace, "__init__"),
    ],
    ids=lambda part: getattr(part, "__name__", part),
)
async def test_a_bug_fails_no_request_and_is_counted(start, mode, monkeypatch, owner, name, stream):
    calls = []

    def fail(*_, **__):
        calls.append(1)
        raise RuntimeError("secret text")

    def faults():
        return sum(
            metric("faults_total", part=part) for part in ("request", "reply", "detector", "telemetry")
        )

    gate, before = await start(mode), faults()
    monkeypatch.setattr(owner, name, fail)

    answer = await gate.ask({"text": THOUGHT + PROSE[:500]}, stream=stream)

    await until(lambda: gate.running.gateway.is_idle)
    assert (answer.text(), answer.finish[0]) == ("\n\n" + PROSE[:500], "stop")
    assert (faults() > before) == bool(calls)
    assert "secret" not in str(gate.logs)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {}),
        (b"not json", {}),
        (b"[1]", {}),
        (b'{"a":"\xff"}', {}),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}),
        (b'{"model":"\\ud800","messages":[{"content":"\\udfff"}]}', {}),
        (b'{"temperature":NaN}', {}),
        (b'{"max_tokens":1e999,"seed":' + b"9" * 5000 + b"}", {}),
        (b'{"model":7,"stream":"yes","tools":3,"stream_options":[],"n":{}}', {}),
        (b'\xef\xbb\xbf{"model":"scripted"}', {}),
        (gzip.compress(b'{"model":"scripted"}'), {"Content-Encoding": "gzip"}),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("path", APIS)
async def test_an_odd_body_gets_the_engines_own_answer(start, mode, path, body, headers):
    async def refuse(request):
        return web.Response(status=400, body=await request.read())

    gate = await start(mode, refuse, "vllm")

    answer = await gate.post(path, body, headers)

    assert (answer.status, answer.body == body) == (400, True)
    assert (await gate.logged())["outcome"] == "error"
    assert "fault" not in [line["event"] for line in gate.logs]


@both_forms
async def test_an_event_that_cannot_be_read_fails_no_request(start, mode, stream):
    events = b'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\ndata: odd\n\n'

    async def engine(request):
        if (await request.json()).get("stream"):
            return web.Response(body=events, content_type="text/event-stream")
        return web.Response(body=b"the engine's own", content_type="application/json")

    gate = await start(mode, engine, "vllm")

    assert (await gate.ask({}, stream=stream)).body == (events if stream else b"the engine's own")


@both_forms
async def test_a_30_mb_request_and_a_2_mb_event_work(start, mode, stream):
    text = " ".join(map(hex, range(0, 977 * 200_000, 977)))

    async def engine(request):
        body = await request.json()
        assert len(body["image"]) == 30_000_000
        reply = {
            "choices": [
                {"delta" if body["stream"] else "message": {"content": text}, "finish_reason": "stop"}
            ]
        }
        if body["stream"]:
            return web.Response(text=f"data: {json.dumps(reply)}\n\n", content_type="text/event-stream")
        return web.json_response(reply)

    gate = await start(mode + "detect: {rules: [exact]}", engine, "vllm")

    assert (await gate.ask({}, stream=stream, image="A" * 30_000_000)).text() == text
    assert (await gate.logged())["chars"] == {"answer": len(text)}


@both_forms
@pytest.mark.parametrize("limit", [100, 2000], ids=["for the request", "for the reply"])
async def test_past_the_memory_budget_a_request_is_relayed_unwatched(start, mode, limit, stream):
    gate = await start(mode)
    budget = gate.running.gateway.services.budget
    budget.limit = limit
    text = "".join(chr(0x4E00 + n * n % 5003) for n in range(2000))

    answer = await gate.ask(
        {"text": THOUGHT + text[:20], "loop": text[20:60]}, stream=stream, max_tokens=1000
    )

    line = await gate.logged()
    assert (answer.finish, len(answer.text()) > 900, budget.kept_bytes) == (("length", None), True, 0)
    assert (line["outcome"], line["reason"]) == ("unwatched", "too_large") or (stream and "shadow" in mode)


async def test_a_chunked_body_past_the_limit_is_relayed_whole(start, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_BODY_BYTES", 1000)
    gate, body = (
        await start(),
        json.dumps(request(REASONING_LOOP, max_tokens=300, pad="x" * 300_000)).encode(),
    )

    async def chunks():
        for at in range(0, len(body), 700):
            yield body[at : at + 700]

    assert (await gate.post(CHAT, chunks())).finish != CUT
    assert gate.engine.requests[0].body == body
