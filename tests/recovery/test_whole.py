"""Enforce mode, for a client that waits for a whole reply."""

import asyncio
import json

import pytest
from aiohttp import web

from gate.demo.engine import Engine
from tests.process import until
from tests.rig import (
    ANSWER_LOOP,
    CHAT,
    CUT,
    HEALTHY,
    LAP,
    MESSAGES,
    PROSE,
    REASONING_LOOP,
    RESPONSES,
    START,
    THOUGHT,
    attempts,
    request,
)

SAMPLING = ("temperature", "presence_penalty", "top_p")


async def test_a_loop_is_aborted_and_retried_unseen(start):
    gate = await start()

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY))

    line = await gate.logged()
    assert (answer.mark, answer.text(), answer.text("reasoning")) == (
        ("recovered", 2),
        "\n\nHello there.",
        "\nLet me see.\n",
    )
    assert answer.json["usage"] == (await gate.ask(HEALTHY)).json["usage"]
    assert gate.engine.generated_tokens < 400
    assert (line["outcome"], line["tokens_saved"]) == ("recovered", 8000 - line["generated_tokens"])
    root = next(span for span in gate.spans.get_finished_spans() if span.events)
    assert [event.name for event in root.events] == ["cut", "retry"]


async def test_the_last_attempt_gives_the_best_one_trimmed_and_marked(start):
    gate = await start()
    longest = {"text": THOUGHT + PROSE + "\n", "loop": LAP}

    answer = await gate.ask(attempts(ANSWER_LOOP, longest, REASONING_LOOP), logprobs=True)

    usage = answer.json["usage"]
    assert (answer.status, answer.mark, answer.finish) == (200, ("cut", 3), CUT)
    assert answer.text() == f"\n\n{PROSE}\n{LAP}"
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert 0 < usage["completion_tokens"] < gate.engine.generated_tokens / 2
    await until(lambda: not gate.engine.running)


@pytest.mark.parametrize(
    ("asked", "first", "second"),
    [
        ({}, (None, 1.5, 0.8), (0.7, 1.5, None)),
        ({"temperature": 0}, (0.7, 1.5, 0.8), (0.7, 1.5, None)),
        ({"temperature": 1.2, "presence_penalty": 1.9, "top_p": 0.5}, (1.2, 1.9, 0.5), (1.2, 1.9, 0.5)),
    ],
)
async def test_the_ladder_never_goes_below_the_clients_settings(start, asked, first, second):
    gate = await start()

    await gate.ask(attempts(REASONING_LOOP), **asked)

    assert [tuple(map(body.get, SAMPLING)) for body in gate.sent[1:]] == [first, second]


async def test_retry_seeds_follow_from_the_clients_seed(start):
    gate = await start()

    for seed in (7, 7, 8):
        await gate.ask(attempts(REASONING_LOOP), seed=seed)

    seeds = [body["seed"] for body in gate.sent]
    assert seeds[:3] == seeds[3:6]
    assert len(set(seeds)) == 6


@pytest.mark.parametrize("bound", ["attempts: 1", "budget_seconds: 0", "max_concurrent: 0"])
@pytest.mark.parametrize("stream", [False, True])
async def test_no_retry_starts_past_a_bound(start, bound, stream):
    gate = await start(f"mode: enforce\nretry: {{{bound}}}")

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), stream=stream)

    assert (answer.mark, answer.finish, len(gate.sent)) == (("cut", 1), CUT, 1)


async def test_a_retry_slot_is_shared_and_given_back(start):
    gate = await start("mode: enforce\nretry: {max_concurrent: 1}")
    stalled = asyncio.create_task(gate.ask(attempts(REASONING_LOOP, {"then": "stall"})))
    await until(lambda: len(gate.sent) == 2)

    assert (await gate.ask(attempts(REASONING_LOOP, HEALTHY))).mark == ("cut", 1)
    stalled.cancel()
    await until(lambda: not gate.engine.running)
    assert (await gate.ask(attempts(REASONING_LOOP, HEALTHY))).mark == ("recovered", 2)


async def test_a_retry_that_repeats_up_to_its_limit_is_no_recovery(start):
    gate = await start("mode: enforce\nretry: {attempts: 2}")

    answer = await gate.ask(attempts(REASONING_LOOP, ANSWER_LOOP), max_tokens=300)

    assert (answer.mark, answer.finish) == (("cut", 2), CUT)


@pytest.mark.parametrize("stream", [False, True])
async def test_repetition_that_is_the_answer_passes(start, stream):
    gate = await start()
    records = json.dumps([{"name": "Ada", "role": "admin", "note": PROSE[:150]}] * 8)
    line = "The quick brown fox jumps over the lazy dog.\n"
    wish = [{"role": "user", "content": f"Print this line 100 times: {line}"}]

    assert (await gate.ask({"text": THOUGHT + records}, stream=stream)).text().strip() == records
    assert (
        await gate.ask({"text": THOUGHT + line * 100}, stream=stream, messages=wish)
    ).text() == "\n\n" + line * 100
    assert len(gate.sent) == 2


async def test_the_request_keeps_its_order_its_bytes_and_its_unknown_fields(start):
    gate = await start()
    odd = b'"zeta":{"b": 1.50, "a":[123456789012345678901234567890, "\\u00fc"]}'
    body = b'{%b,"stream":false,"loop_gate":"enforce",%b' % (odd, json.dumps(request(HEALTHY)).encode()[1:])

    assert (await gate.post(CHAT, body)).status == 200

    assert gate.engine.requests[0].body.startswith(b'{%b,"stream":true,"model":"scripted"' % odd)
    assert gate.engine.requests[0].body.count(b'"stream":') == 1


@pytest.mark.parametrize(
    ("path", "fields", "reason"),
    [
        (CHAT, {"n": 2}, "many_choices"),
        (CHAT, {"ignore_eos": True}, "forced_length"),
        (CHAT, {"min_tokens": 5}, "forced_length"),
        (CHAT, {"prompt_logprobs": 0}, "not_convertible"),
        (CHAT, {"kv_transfer_params": {"do_remote_decode": True}}, "side_effects"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "side_effects"),
        (RESPONSES, {"include": ["message.output_text.logprobs"]}, "not_convertible"),
    ],
)
async def test_a_request_that_cannot_be_retried_goes_through_unchanged(start, path, fields, reason):
    gate = await start()
    body = json.dumps(request(HEALTHY, path, **fields)).encode()

    await gate.post(path, body)

    line = await gate.logged()
    assert [received.body for received in gate.engine.requests] == [body]
    assert (line["mode"], line["reason"]) == ("shadow", reason)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("flavour", ["sglang", "generic"])
async def test_other_engines_get_only_fields_that_they_know(start, flavour, stream):
    gate = await start(upstream=Engine(flavour), kind=flavour)
    tools = [{"type": "function", "function": {"name": "weather"}}]

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), stream=stream, tools=tools)

    assert (answer.mark, answer.text().strip()) == (("recovered", 2), "Hello there.")
    assert not gate.sent[1].keys() & {"return_token_ids", "stream_interval", "include_reasoning"}


async def test_sglang_gets_a_fresh_request_id_and_the_client_keeps_its_own(start):
    gate = await start(upstream=Engine("sglang"))

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), rid="mine", headers={"x-override-rid": "h"})

    assert [(r.json["rid"], r.headers["x-override-rid"]) for r in gate.engine.requests] == [
        ("mine", "h"),
        ("mine-1", "h-1"),
    ]
    assert answer.json["id"] == "mine"


async def test_a_responses_retry_shows_the_clients_settings(start):
    gate = await start()

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), RESPONSES, temperature=0.1)

    assert (answer.json["temperature"], answer.json["presence_penalty"]) == (0.1, 0)


async def test_a_messages_cut_keeps_the_healthy_start(start):
    gate = await start()

    answer = await gate.ask(attempts(ANSWER_LOOP), MESSAGES)

    assert answer.json["content"][-1]["text"].strip() == (START + LAP).strip()
    assert (answer.json["stop_reason"], answer.mark) == ("max_tokens", ("cut", 3))


def chunks_of(*choices):
    async def engine(request):
        events = [f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices]
        return web.Response(text="".join(events), content_type="text/event-stream")

    return engine


async def test_unknown_fields_of_a_reply_survive(start):
    first = {"delta": {"content": "a", "channel": "final", "notes": "x"}, "extra": {"text": "T", "index": 3}}
    last = {"delta": {"content": "a", "channel": "final", "notes": "y"}, "finish_reason": "stop"}
    gate = await start(upstream=chunks_of(first, last), kind="generic")

    (choice,) = (await gate.ask({})).choices

    assert choice["message"] == {"role": "assistant", "content": "aa", "channel": "final", "notes": "xy"}
    assert choice["extra"] == first["extra"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stop_by_the_clients_own_detection_is_not_retried(start, stream):
    stop = {
        "delta": {"reasoning": LAP * 99},
        "finish_reason": "repetition",
        "stop_reason": "repetition_detected",
    }
    gate = await start(upstream=chunks_of(stop), kind="vllm")

    answer = await gate.ask({}, stream=stream, repetition_detection={"min_count": 99})

    assert (answer.mark, answer.finish[0]) == (None, "repetition")
