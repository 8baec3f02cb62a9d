"""Loops in and around tool calls."""

import json
from itertools import cycle, islice

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gate.detector import Thresholds
from gate.recovery.hidden import HiddenTokens
from gate.recovery.watch import Watch
from tests.dialects.test_sse import cut_at
from tests.rig import CHAT, CUT, LAP, MESSAGES, RESPONSES, THOUGHT, TOOLS, attempts, call

OSLO = call('{"city": "Oslo"}')
GOOD = {"text": THOUGHT + OSLO}
OPEN = THOUGHT + '<tool_call>\n{"name": "weather", "arguments": {"city": '
VISIBLE = {
    "in arguments": {"text": OPEN + '"', "loop": "Oslo "},
    "a flood": {"text": THOUGHT, "loop": OSLO + "\n"},
}
SILENT = {
    "white space": {"text": OPEN, "loop": "\n"},
    "in the name": {"text": THOUGHT + '<tool_call>\n{"name": "', "loop": "weather_"},
    "after a call": {"text": THOUGHT + OSLO, "loop": LAP},
}


def inputs(path, body):
    """The arguments of a whole reply's calls."""
    if path == MESSAGES:
        return [block["input"] for block in body["content"] if block["type"] == "tool_use"]
    if path == RESPONSES:
        return [json.loads(item["arguments"]) for item in body["output"] if item["type"] == "function_call"]
    return [
        json.loads(c["function"]["arguments"]) for c in body["choices"][0]["message"].get("tool_calls", ())
    ]


@pytest.mark.parametrize(
    ("path", "loop"), [(path, loop) for path in TOOLS for loop in VISIBLE] + [(CHAT, loop) for loop in SILENT]
)
async def test_a_whole_reply_recovers_or_holds_no_unfinished_call(start, path, loop):
    gate, script = await start(), (VISIBLE | SILENT)[loop]

    recovered = await gate.ask(attempts(script, GOOD), path, tools=TOOLS[path])
    cut = await gate.ask(attempts(script), path, tools=TOOLS[path])

    assert (recovered.mark, inputs(path, recovered.json)) == (("recovered", 2), [{"city": "Oslo"}])
    assert cut.mark == ("cut", 3)
    assert inputs(path, cut.json) == [{"city": "Oslo"}] * (loop in ("a flood", "after a call"))


@pytest.mark.parametrize("path", TOOLS)
@pytest.mark.parametrize("loop", VISIBLE)
async def test_a_streamed_call_that_loops_is_cut_and_not_presented_as_finished(start, path, loop):
    gate = await start()

    answer = await gate.ask(attempts(VISIBLE[loop], GOOD), path, tools=TOOLS[path], stream=True)

    assert answer.mark == ("cut", 1)
    assert answer.body.count(b'"weather"') < 60
    if path == CHAT:
        assert answer.finish == CUT
    elif path == MESSAGES:
        assert answer.events[-2]["delta"]["stop_reason"] == "max_tokens"
    else:
        calls = [item for item in answer.events[-1]["response"]["output"] if item["type"] == "function_call"]
        assert all(json.loads(item["arguments"]) for item in calls if item["status"] == "completed")


async def test_a_silent_loop_before_any_call_is_retried_in_the_stream_with_no_trace_of_token_ids(start):
    gate = await start()

    answer = await gate.ask(attempts(SILENT["in the name"], GOOD), tools=TOOLS[CHAT], stream=True)

    assert (answer.mark, answer.finish[0]) == (("recovered", 2), "tool_calls")
    assert all(choice["delta"] or choice["finish_reason"] for choice in answer.choices)
    assert b'token_ids":[' not in answer.body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", TOOLS)
async def test_forty_different_calls_and_a_repetitive_file_pass(start, path, stream):
    gate = await start()
    calls = [call(json.dumps({"city": f"Harbour town {n}", "units": "metric"})) for n in range(40)]
    calls.append(call(json.dumps({"file": "0,0,0,0,0,0\n" * 120})))

    answer = await gate.ask({"text": THOUGHT + "\n".join(calls)}, path, tools=TOOLS[path], stream=stream)

    assert (answer.mark, (await gate.logged())["outcome"]) == (None, "healthy")


@pytest.mark.parametrize("path", TOOLS)
async def test_a_call_that_does_not_parse_is_left_to_the_engine(start, path):
    gate = await start()

    answer = await gate.ask({"text": THOUGHT + call('{"city": Oslo}')}, path, tools=TOOLS[path])

    assert inputs(path, answer.json) == []
    assert b"<tool_call>" in answer.body
    assert [bool(body.get("stream")) for body in gate.sent] == [True, False]


@pytest.mark.parametrize("path", TOOLS)
async def test_a_call_that_the_token_limit_cut_is_dropped(start, path):
    gate, limit = await start(), "max_output_tokens" if path == RESPONSES else "max_tokens"

    answer = await gate.ask(VISIBLE["in arguments"], path, tools=TOOLS[path], **{limit: 60})

    assert (answer.mark, inputs(path, answer.json), len(gate.sent)) == (None, [], 1)


async def test_text_that_only_starts_like_a_call_is_left_to_the_engine(start):
    gate, script = await start(), {"text": THOUGHT + "Write <tool_call> to begin a call, that is all."}

    answer = await gate.ask(script, tools=TOOLS[CHAT])

    assert answer.text().endswith("that is all.")


async def test_after_a_loop_a_call_that_does_not_parse_gets_another_retry(start):
    gate, garbled = await start(), {"text": THOUGHT + call('{"city": Oslo}')}

    answer = await gate.ask(attempts(VISIBLE["in arguments"], garbled, GOOD), tools=TOOLS[CHAT])

    assert (answer.mark, inputs(CHAT, answer.json)) == (("recovered", 3), [{"city": "Oslo"}])


@pytest.mark.parametrize(
    ("lap", "prompt", "passing", "caught_by"),
    [
        pytest.param([7], [7], 500, 600, id="one token"),
        pytest.param([7, 8, 9], [7, 8, 9], 2000, 2300, id="a grid, which may have a character in each token"),
        pytest.param([5, 6, 7, 8], [1], 2000, 2300, id="not from the prompt"),
        pytest.param([5, 6, 7, 8], [5, 6, 7, 8], 8000, 9000, id="copied from the prompt"),
        pytest.param([5, 6, 7, 8], [], 8000, 9000, id="the prompt is unknown"),
    ],
)
def test_how_long_hidden_tokens_may_repeat(lap, prompt, passing, caught_by):
    hidden, ids = HiddenTokens(Thresholds(), prompt), lap * caught_by

    caught_at = next(at for at, token in enumerate(ids) if hidden.feed([token]))

    assert passing < caught_at < caught_by


def hidden_loop_in(batches):
    watch = Watch(Thresholds(), list)
    watch.prompt_ids.take_from(b'"prompt_token_ids":[0,1,2,3,4,5,6,7,8,9]', lambda size: True)
    for ids in filter(None, batches):
        watch.feed_hidden(ids)
    return watch.loop, watch.alarm_chars


LAPS = [[7], [20, 21, 22, 23, 24, 25, 26], list(range(10)), list(range(100, 400))]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(LAPS), st.sampled_from([20, 300, 620, 3000])), max_size=4),
    st.lists(st.integers(0, 12_000), max_size=5),
)
@example([(LAPS[2], 620), (LAPS[3], 300), (LAPS[2], 3000)], [1000])
@example([(LAPS[1], 3000)], [])
def test_hidden_tokens_get_the_same_verdict_however_they_are_split(stretches, cuts):
    ids = [token for lap, length in stretches for token in islice(cycle(lap), length)]

    assert hidden_loop_in(cut_at(ids, cuts)) == hidden_loop_in([token] for token in ids)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wants_ids", [False, True])
async def test_a_long_prompts_token_ids_reach_only_a_client_that_asked(start, stream, wants_ids):
    gate, messages = await start(), [{"role": "user", "content": "word " * 40_000}]

    answer = await gate.ask(
        GOOD, messages=messages, tools=TOOLS[CHAT], stream=stream, return_token_ids=wants_ids
    )

    first, logged = answer.events[0] if stream else answer.json, await gate.logged()
    assert (logged["outcome"], logged["mode"]) == ("healthy", "enforce")
    assert logged["input_tokens"] >= 50_000
    assert first["prompt_token_ids"] == (list(range(logged["input_tokens"])) if wants_ids else None)


@pytest.mark.parametrize("stream", [False, True])
async def test_with_no_room_for_its_prompts_token_ids_a_request_is_still_watched(start, stream):
    gate, messages = await start(), [{"role": "user", "content": "word " * 40_000}]
    gate.running.gateway.services.budget.limit = 400_000

    answer = await gate.ask(
        attempts(SILENT["white space"], GOOD), messages=messages, tools=TOOLS[CHAT], stream=stream
    )

    logged = await gate.logged()
    assert logged["outcome"] == ("cut" if stream else "recovered")
    assert (answer.events[0] if stream else answer.json)["prompt_token_ids"] is None
