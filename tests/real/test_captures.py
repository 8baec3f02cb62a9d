"""Fidelity: in enforce mode, recorded vLLM replies reach the client with the meaning that they had alone.

`LOOP_GATE_TEST_CAPTURES` names the recordings. With `LOOP_GATE_TEST_VLLM`, their requests also go live.
"""

import json
import os
from pathlib import Path

import pytest
from aiohttp import web

from tests.rig import Answer, post

SOURCE, VLLM = os.environ.get("LOOP_GATE_TEST_CAPTURES"), os.environ.get("LOOP_GATE_TEST_VLLM")
CASES = [json.loads(line) for line in Path(SOURCE).read_bytes().splitlines()] if SOURCE else []
VOLATILE = {"id", "item_id", "call_id", "created", "created_at", "completed_at", "signature"}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def meaning(value, key=None):
    """Without ids, times and nulls, and with arguments as JSON."""
    if isinstance(value, dict):
        return {k: meaning(v, k) for k, v in value.items() if k not in VOLATILE and v not in (None, [])}
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if key == "arguments" and value.endswith("}") and value.count("{") == value.count("}") > 0:
        return json.loads(value)
    return round(value, 2) if isinstance(value, float) else value


def check_whole(name, answer, alone):
    """The exceptions are those that docs/apis.md lists."""
    assert answer.status == alone.status
    got, expected = meaning(answer.json), meaning(alone.json)
    if name.endswith(("length-in-tool", "repetition-in-tool")):
        assert b"Oslo" not in answer.body
        for body in (got, expected):
            for parts in (body.get("output"), body.get("content")):
                del (parts or [])[1:]
            body.get("choices", [{}])[0].get("message", {}).pop("content", None)
    if name == "chat/stop-string-in-reasoning":
        del got["usage"]["completion_tokens_details"], expected["usage"]["completion_tokens_details"]
    assert got == expected


def recorded(reply):
    return Answer(reply["status"], {}, reply["body"].encode(), reply["complete"])


def player(case):
    async def play(request):
        body = await request.json()
        reply = case["stream" if body.get("stream") else "whole"]
        response = web.StreamResponse(status=reply["status"])
        response.content_type = dict(reply["headers"])["content-type"].partition(";")[0]
        await response.prepare(request)
        await response.write(reply["body"].encode())
        if not reply["complete"]:
            request.transport.close()
        return response

    return play


@each_case
async def test_a_whole_reply_built_from_the_recorded_stream(start, case):
    gate = await start(upstream=player(case), kind="vllm")

    answer = await gate.post(case["path"], case["request"])

    if case["name"] != "chat/usage-none":  # that stream was recorded without the usage that the gate asks for
        check_whole(case["name"], answer, recorded(case["whole"]))


@each_case
async def test_the_recorded_stream(start, case):
    gate, alone = await start(upstream=player(case), kind="vllm"), recorded(case["stream"])

    answer = await gate.post(case["path"], case["request"] | case["stream_only"] | {"stream": True})

    assert (answer.status, answer.is_complete, answer.events) == (
        alone.status,
        alone.is_complete,
        alone.events,
    )


@each_case
@pytest.mark.skipif(not VLLM, reason="needs a vLLM that plays scripts")
async def test_live(start, case):
    gate, path = await start(upstream=VLLM), case["path"]
    streamed = case["request"] | case["stream_only"] | {"stream": True}

    whole, whole_alone = [await post(gate.session, url + path, case["request"]) for url in (gate.url, VLLM)]
    stream, alone = [await post(gate.session, url + path, streamed) for url in (gate.url, VLLM)]

    check_whole(case["name"], whole, whole_alone)
    assert (stream.status, stream.is_complete) == (alone.status, alone.is_complete)
    assert summary(stream) == summary(alone)


def summary(answer):
    """What does not depend on how the engine spread its tokens over events."""
    keys = {
        key for event in answer.events for part in (event, *event.get("choices", ())) for key in meaning(part)
    }
    texts = {}
    for choice in answer.choices:
        delta = choice.get("delta") or {"content": choice.get("text")}
        calls = "".join(call["function"].get("arguments", "") for call in delta.get("tool_calls") or ())
        for key, text in (*((key, delta.get(key)) for key in ("content", "reasoning")), ("calls", calls)):
            texts[choice["index"], key] = texts.get((choice["index"], key), "") + (text or "")
    last = (
        {k: v for k, v in answer.events[-1].items() if k not in ("sequence_number", "choices")}
        if answer.events
        else {}
    )
    return keys, texts, meaning(last)
