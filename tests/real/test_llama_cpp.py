"""The gate, in enforce mode, before a real llama.cpp server.

`LOOP_GATE_TEST_LLAMA_CPP` holds the URL of a `llama-server` that runs SmolLM2-135M as `.ci/peers` starts it.
"""

import os

import aiohttp
import pytest

from tests.process import until
from tests.real.test_captures import meaning
from tests.real.test_litellm import ask_sdk, each_api, each_delivery
from tests.rig import CHAT, COMPLETIONS, MESSAGES, RESPONSES, TOOLS, post

URL = os.environ.get("LOOP_GATE_TEST_LLAMA_CPP")
pytestmark = pytest.mark.skipif(not URL, reason="needs a llama.cpp server")

IMPATIENT = "mode: enforce\ndetect: {answer_repeat_chars: 100}\n"
GREEDY = {"model": "smol", "temperature": 0}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PREFILLED = [*QUESTION, {"role": "assistant", "content": "The capital of"}]
TOO_LONG = [{"role": "user", "content": "a b " * 9000}]


def asking_for_a_call(path):
    """So small a model calls a tool only after examples."""
    messages = []
    for city in ("Rome", "Lima", "Oslo"):
        call = f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
        messages += [{"role": "user", "content": f"Weather in {city}?"}]
        messages += [{"type": "message", "role": "assistant", "content": call}]
    return {"input" if path == RESPONSES else "messages": messages[:-1], "tools": TOOLS[path]}


HEALTHY = {
    "chat": (CHAT, {"messages": QUESTION}),
    "chat/logprobs": (CHAT, {"messages": QUESTION, "logprobs": True, "top_logprobs": 2}),
    "chat/stop": (CHAT, {"messages": QUESTION, "stop": ["of France"]}),
    "chat/empty": (CHAT, {"messages": QUESTION, "stop": ["The"]}),
    "chat/prefilled": (CHAT, {"messages": PREFILLED}),
    "chat/too-long": (CHAT, {"messages": TOO_LONG}),
    "chat/call": (CHAT, asking_for_a_call(CHAT) | {"max_tokens": 40}),
    "completions": (COMPLETIONS, {"prompt": "The capital of France"}),
    "completions/logprobs": (COMPLETIONS, {"prompt": "The capital of France", "logprobs": 2}),
    "responses": (RESPONSES, {"input": QUESTION}),
    "responses/too-long": (RESPONSES, {"input": TOO_LONG}),
    "responses/call": (RESPONSES, asking_for_a_call(RESPONSES) | {"max_output_tokens": 40}),
    "messages": (MESSAGES, {"messages": QUESTION}),
    "messages/stop": (MESSAGES, {"messages": QUESTION, "stop_sequences": [" France"]}),
    "messages/empty": (MESSAGES, {"messages": QUESTION, "stop_sequences": ["The"]}),
    "messages/prefilled": (MESSAGES, {"messages": PREFILLED}),
    "messages/too-long": (MESSAGES, {"messages": TOO_LONG}),
    "messages/call": (MESSAGES, asking_for_a_call(MESSAGES) | {"max_tokens": 40}),
}


def without_timings(reply):
    return meaning({key: value for key, value in reply.items() if key != "timings"})


@pytest.mark.parametrize("case", HEALTHY)
@each_delivery
async def test_a_healthy_reply_means_the_same_as_from_the_engine_alone(start, case, stream):
    gate, (path, fields) = await start(upstream=URL), HEALTHY[case]
    limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
    body, fresh = GREEDY | {limit: 5, "stream": stream} | fields, {"Connection": "close"}
    await post(gate.session, URL + path, body | {limit: 1}, fresh)  # both replies find the prompt cached

    alone, answer = await post(gate.session, URL + path, body, fresh), await gate.post(path, body)

    assert answer.status == alone.status == (400 if case.endswith("too-long") else 200)
    assert not case.endswith("call") or b'"name":"weather"' in alone.body
    got, expected = (list(map(without_timings, a.events or [a.json])) for a in (answer, alone))
    assert got == expected
    assert (await gate.logged())["mode"] == ("shadow" if "prefilled" in case and not stream else "enforce")
    assert (await gate.admin("/config")).json["engine"] == "llama.cpp"


@each_delivery
async def test_requests_in_quick_succession_all_succeed(start, stream):
    gate, body = await start(upstream=URL), GREEDY | {"prompt": "Hi", "max_tokens": 1, "stream": stream}

    assert [(await gate.post(COMPLETIONS, body)).status for _ in range(30)] == [200] * 30


async def ask_for_a_loop(gate, path, stream, limit):
    prompt = "Duck, duck, duck," if path == COMPLETIONS else "Write a nursery rhyme about a duck."
    fields = {"model": "smol", "extra_body": GREEDY | {"seed": 1}}
    fields |= {"accumulate": False} if path == RESPONSES else {}
    return await ask_sdk(gate.url, path, prompt, stream=stream, limit=limit, **fields)


async def test_the_responses_accumulator_fails_on_the_engine_alone():
    """Its events have no `content_index`. So the tests below read that API's events one by one."""
    with pytest.raises(TypeError):
        await ask_sdk(URL, RESPONSES, "Hi", stream=True, limit=2, model="smol")


@each_api
@each_delivery
async def test_a_loop_is_cut_and_frees_its_slot(start, path, stream):
    gate = await start(IMPATIENT + "retry: {attempts: 1}", upstream=URL)

    async def idle_slots():
        async with gate.session.get(f"{URL}/slots") as response:
            slots = await response.json()
        return not any(slot["is_processing"] for slot in slots) and slots

    seen = await ask_for_a_loop(gate, path, stream, limit=3000)

    line = await gate.logged()
    assert (line["outcome"], seen.is_limited, bool(seen.signs)) == ("cut", True, True)
    assert "duck" in seen.answer.lower()
    assert len(seen.answer) < 400
    (slot,) = await until(idle_slots)
    assert slot["next_token"][0]["n_decoded"] < line["generated_tokens"] + 20


@each_api
@each_delivery
async def test_a_loop_is_retried_unless_its_text_cannot_be_continued(start, path, stream):
    gate = await start(IMPATIENT, upstream=URL)

    seen = await ask_for_a_loop(gate, path, stream, limit=150)

    line = await gate.logged()
    if stream and path not in (CHAT, COMPLETIONS):
        assert (line["outcome"], line["attempts"]) == ("cut", 1)
    else:
        assert line["attempts"] > 1
        assert line["outcome"] in ("recovered", "cut")
    assert seen.signs


async def test_the_engine_continues_a_trailing_assistant_message_without_sending_it_again(stack):
    """In a stream. Its whole reply starts with that message."""
    session = await stack.enter_async_context(aiohttp.ClientSession())
    body = GREEDY | {"messages": PREFILLED, "max_tokens": 3}

    whole, streamed = [await post(session, URL + CHAT, body | {"stream": stream}) for stream in (False, True)]

    assert (whole.text(), streamed.text()) == ("The capital of France is Paris", " France is Paris")
