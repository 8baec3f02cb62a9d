"""Enforce mode, for a client that reads a stream."""

import asyncio

import pytest

from gate.demo.engine import Engine
from tests.rig import (
    ANSWER_LOOP,
    CHAT,
    COMPLETIONS,
    CUT,
    HEALTHY,
    LAP,
    PROSE,
    REASONING_LOOP,
    RESPONSES,
    START,
    THOUGHT,
    USAGE,
    attempts,
    request,
)

THE_REST = {"text": " And so it ends."}


async def test_a_retry_is_spliced_into_the_same_stream(start):
    gate = await start()

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), **USAGE)

    *chunks, last = answer.events
    assert (answer.mark, answer.finish[0], answer.text()) == (("recovered", 2), "stop", "\n\nHello there.")
    assert (answer.text("role"), answer.body.count(b"[DONE]")) == ("assistant", 1)
    assert len({(event["id"], event["created"]) for event in answer.events}) == 1
    assert not any("usage" in chunk for chunk in chunks)
    assert last["usage"]["completion_tokens"] == pytest.approx(len(chunks), abs=3)


async def test_the_first_attempt_goes_to_the_engine_unchanged(start):
    gate = await start()

    await gate.ask(HEALTHY, **USAGE)

    assert gate.sent == [request(HEALTHY, **USAGE)]


@pytest.mark.parametrize("lap_chars", [1, 20, 63, 130, 200, 700])
@pytest.mark.parametrize("channel", ["reasoning", "content"])
async def test_little_of_a_loop_reaches_the_client(start, channel, lap_chars):
    gate = await start("mode: enforce\nretry: {attempts: 1}")
    opening = "<think>" if channel == "reasoning" else "<think></think>"

    answer = await gate.ask(
        {"text": opening + START, "loop": PROSE[:lap_chars]}, stream=True, max_tokens=20000
    )

    assert answer.finish == CUT
    assert len(answer.text(channel)) - len(START) <= max(400, 2.1 * lap_chars)


async def test_text_that_breaks_out_of_a_repetition_is_delivered_whole(start):
    gate = await start()
    text = START + LAP * 50 + PROSE[:300] + "-" * 900

    answer = await gate.ask({"text": "<think></think>" + text}, stream=True)

    assert (answer.text(), answer.mark) == (text, None)


async def test_a_hold_runs_out_even_if_nothing_more_arrives(start):
    gate = await start("mode: enforce\nhold_seconds: 0.05")
    body = request({"text": "<think></think>" + LAP * 40 + "END", "then": "stall"}, stream=True)

    async with gate.session.post(gate.url + CHAT, json=body) as response:
        received = await asyncio.wait_for(response.content.readuntil(b"END"), 10)

    assert received.count(b"Wait") == 40


@pytest.mark.parametrize("flavour", ["vllm", "sglang"])
async def test_a_chat_answer_is_continued_from_what_was_delivered(start, flavour):
    gate = await start(upstream=Engine(flavour))

    answer = await gate.ask(attempts(ANSWER_LOOP, THE_REST), **USAGE)

    retry, usage = gate.sent[1], answer.events[-1]["usage"]
    assert (answer.mark, retry["continue_final_message"]) == (("recovered", 2), True)
    assert (retry["presence_penalty"], retry.get("top_p")) == (1.5, None)
    assert answer.text() == retry["messages"][-1]["content"] + THE_REST["text"]
    assert 8000 - retry["max_tokens"] == pytest.approx(usage["completion_tokens"] - 6, abs=2)


async def test_a_completion_is_continued_from_what_was_delivered(start):
    gate = await start()

    answer = await gate.ask(attempts(ANSWER_LOOP, THE_REST), COMPLETIONS, stream=True)

    assert "Hi" + answer.text("text") == gate.sent[1]["prompt"] + THE_REST["text"]


async def test_a_prefilled_answer_is_continued_in_its_own_message(start):
    gate = await start()
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well, "}]
    fields = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}

    answer = await gate.ask(attempts({"text": START, "loop": LAP}, THE_REST), stream=True, **fields)

    assert "Well, " + answer.text() == gate.sent[1]["messages"][1]["content"] + THE_REST["text"]


async def test_continuations_that_stay_in_the_loop_add_nothing(start):
    gate = await start()

    answer = await gate.ask(attempts({"text": THOUGHT + START, "loop": " ha"}, {"loop": " ha"}), **USAGE)

    assert (answer.mark, answer.finish) == (("cut", 3), CUT)
    assert answer.text().count("ha") * 3 <= 400
    assert answer.events[-1]["usage"]["completion_tokens"] < 200


@pytest.mark.parametrize("fields", [{"response_format": {"type": "json_object"}}, {"guided_regex": ".*"}])
async def test_an_answer_under_a_grammar_is_cut_with_the_engines_prompt_count(start, fields):
    gate = await start()

    answer = await gate.ask(attempts(ANSWER_LOOP, THE_REST), **USAGE, **fields)

    assert (answer.mark, answer.finish) == (("cut", 1), CUT)
    assert (
        answer.events[-1]["usage"]["prompt_tokens"]
        == (await gate.ask(HEALTHY)).json["usage"]["prompt_tokens"]
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, RESPONSES])
async def test_hidden_reasoning_is_watched_and_stays_hidden(start, path, stream):
    gate = await start()

    answer = await gate.ask(attempts(REASONING_LOOP, HEALTHY), path, stream=stream, include_reasoning=False)

    assert answer.mark == ("recovered", 2)
    assert b"Hello" in answer.body
    assert not [
        word for word in (b"findings", b"Wait", b" see", b'"type":"reasoning"') if word in answer.body
    ]
    if path == RESPONSES and stream:
        assert [event["sequence_number"] for event in answer.events] == list(range(len(answer.events)))
        assert {event.get("output_index", 0) for event in answer.events} == {0}


async def test_an_upstream_that_starts_over_instead_of_continuing_sends_nothing_twice(start):
    gate = await start()

    answer = await gate.ask(
        attempts({"text": START, "loop": LAP}, {"text": START + PROSE}), COMPLETIONS, stream=True
    )

    assert (answer.text("text").count("findings"), answer.mark) == (1, ("cut", 2))


@pytest.mark.parametrize(("hold_seconds", "retry"), [(20, 2), (0, 1)], ids=["a second try", "no hold"])
async def test_surplus_laps_are_left_out_of_the_prompt(start, hold_seconds, retry):
    gate = await start(f"mode: enforce\nhold_seconds: {hold_seconds}")
    scripts = [{"text": THOUGHT + START, "loop": " ha"}, *[{"loop": " ha"}] * (retry - 1), THE_REST]

    answer = await gate.ask(attempts(*scripts), stream=True)

    assert gate.sent[retry]["messages"][-1]["content"] == f"\n\n{START} ha"
    assert answer.text().endswith(" ha ha ha" + THE_REST["text"])
