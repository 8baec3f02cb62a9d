"""Where vLLM and SGLang behave in ways that the scripted engine does not imitate."""

import json

import pytest
from aiohttp import web

from gate.demo.engine import Engine
from tests.rig import (
    ANSWER_LOOP,
    CHAT,
    COMPLETIONS,
    CUT,
    HEALTHY,
    MESSAGES,
    RESPONSES,
    THOUGHT,
    TOOLS,
    USAGE,
    attempts,
    call,
    request,
)

ONLY_REASONING = {"text": "<think>\nLet me see."}


def engine_of(events, whole=None, status=200):
    """An engine that streams these events, and gives this reply to a whole request."""

    async def engine(request):
        if not (await request.json()).get("stream"):
            return web.json_response(whole, status=status)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream")

    return engine


@pytest.mark.parametrize(
    "fields",
    [{"tools": TOOLS[CHAT]}, {"stream_interval": 1}, USAGE | {"response_format": {"type": "json_object"}}],
    ids=["whole with tools", "whole with its own interval", "a stream that can only be cut"],
)
async def test_vllm_chat_is_not_asked_for_usage_after_every_token_yet_a_cut_counts_the_prompt(start, fields):
    """For each running count, some reasoning parsers go through the whole output again."""
    gate = await start()

    answer = await gate.ask(attempts(ANSWER_LOOP), **fields)

    assert not any(body["stream_options"].get("continuous_usage_stats") for body in gate.sent)
    assert (answer.finish, b'token_ids":[' in answer.body) == (CUT, False)
    usage = (answer.events[-1] if fields.get("stream") else answer.json)["usage"]
    assert usage["prompt_tokens"] == (await gate.ask(HEALTHY)).json["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    "fields", [{"prompt": None, "prompt_embeds": ["AAAA", "BBBB"]}, {"prompt_embeds": "AAAA"}]
)
async def test_each_embedded_prompt_keeps_its_own_choice(start, fields):
    choices = [{"index": index, "text": text, "finish_reason": "stop"} for index, text in enumerate("ab")]
    engine = engine_of([{"choices": [choice]} for choice in choices], {"choices": choices})
    gate = await start(upstream=engine, kind="vllm")

    assert (await gate.ask({}, COMPLETIONS, **fields)).choices == choices


@pytest.mark.parametrize(
    ("flavour", "fields", "content"),
    [
        ("vllm", {}, None),
        ("vllm", {"tools": TOOLS[CHAT], "tool_choice": "none"}, None),
        ("vllm", {"tools": TOOLS[CHAT], "tool_choice": "required"}, ""),
        ("sglang", {}, ""),
    ],
)
async def test_a_reply_of_only_reasoning_has_the_engines_kind_of_empty_content(
    start, flavour, fields, content
):
    gate = await start(upstream=Engine(flavour))

    (choice,) = (await gate.ask(ONLY_REASONING, **fields)).choices

    assert choice["message"]["content"] == content


async def test_sglang_calls_are_numbered_and_come_with_empty_content(start):
    gate = await start(upstream=Engine("sglang"))
    script = {"text": THOUGHT + call('{"city": "Oslo"}') + call('{"city": "Rome"}')}

    (choice,) = (await gate.ask(script, tools=TOOLS[CHAT])).choices

    assert [tool_call["index"] for tool_call in choice["message"]["tool_calls"]] == [0, 1]
    assert (choice["message"]["content"], choice["matched_stop"]) == ("", None)


@pytest.mark.parametrize(
    ("usage", "status"), [(None, 400), ({"output_tokens": 3}, 200)], ids=["error", "abort"]
)
async def test_an_error_that_sglang_streams_as_a_failed_response_keeps_its_status(start, usage, status):
    failed = {"status": "failed", "output": [], "usage": usage, "error": {"code": "server_error"}}
    engine = engine_of([{"type": "response.failed", "response": failed}], {"message": "too long"}, status=400)
    gate = await start(upstream=engine, kind="sglang")

    assert (await gate.ask({}, RESPONSES)).status == status


@pytest.mark.parametrize(("stop_reason", "names"), [("tool_use", ["list", "wipe"]), ("max_tokens", ["list"])])
async def test_a_call_that_the_limit_cut_after_its_name_is_not_one_with_no_input(start, stop_reason, names):
    calls = [{"type": "tool_use", "name": name, "input": {}} for name in ("list", "wipe")]
    events = [
        {"type": "message_start", "message": {"content": []}},
        *({"type": "content_block_start", "index": n, "content_block": calls[n]} for n in (0, 1)),
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
    ]
    gate = await start(upstream=engine_of(events), kind="sglang")

    answer = await gate.post(MESSAGES, request({}, MESSAGES))

    assert [block["name"] for block in answer.json["content"]] == names


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"input_ids": [1, 2]}),
        (CHAT, {"truncate_prompt_tokens": 100}),
        (COMPLETIONS, {"truncate_prompt_tokens": 100}),
    ],
)
async def test_an_answer_is_cut_where_the_engine_might_not_see_the_text_to_go_on_from(start, path, fields):
    gate = await start()

    answer = await gate.ask(attempts(ANSWER_LOOP, {"text": " Done."}), path, stream=True, **fields)

    assert answer.mark == ("cut", 1)


async def test_logprobs_of_zero_are_kept_for_equal_tokens(start):
    logprobs = {"text_offset": [-1], "token_logprobs": [0.0], "tokens": ["0"], "top_logprobs": []}
    choices = [
        {"index": 0, "text": "0", "logprobs": logprobs, "finish_reason": f} for f in [None] * 6 + ["stop"]
    ]
    gate = await start(upstream=engine_of([{"choices": [choice]} for choice in choices]), kind="sglang")

    (choice,) = (await gate.ask({}, COMPLETIONS, logprobs=0)).choices

    assert (choice["text"], choice["logprobs"]["tokens"]) == ("0" * 7, ["0"] * 7)
