"""The official SDKs and their stream accumulators, on every API and for every outcome.

With `LOOP_GATE_TEST_VLLM` set to the URL of a vLLM that plays scripts, the same matrix runs against it too.
"""

import os

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.rig import (
    APIS,
    CHAT,
    COMPLETIONS,
    HEALTHY,
    LAP,
    MESSAGES,
    REASONING_LOOP,
    RESPONSES,
    START,
    attempts,
    request,
)

ENGINES = [None, *filter(None, [os.environ.get("LOOP_GATE_TEST_VLLM")])]


async def chat(url, stream, **fields):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        if stream:
            state, usage = ChatCompletionStreamState(), {"include_usage": True}
            async for chunk in await client.chat.completions.create(
                stream=True, stream_options=usage, **fields
            ):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = await client.chat.completions.create(**fields)
    (choice,) = reply.choices
    assert choice.message.role == "assistant"
    return (
        choice.message.reasoning,
        choice.message.content,
        choice.finish_reason == "length",
        reply.usage.completion_tokens,
    )


async def completions(url, stream, **fields):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        reply = await client.completions.create(**options, **fields)
        chunks = [chunk async for chunk in reply] if stream else [reply]
    choices = [choice for chunk in chunks for choice in chunk.choices]
    text = "".join(choice.text for choice in choices)
    return text, text, choices[-1].finish_reason == "length", chunks[-1].usage.completion_tokens


async def responses(url, stream, **fields):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        if stream:
            async with client.responses.stream(**fields) as manager:
                events = [event async for event in manager]
            reply = events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            done = [event.item for event in events if event.type == "response.output_item.done"]
            assert [item.id for item in done] == [item.id for item in reply.output]
            deltas = "".join(event.delta for event in events if event.type.endswith("text.delta"))
            assert deltas == "".join(part.text for item in reply.output for part in item.content)
        else:
            reply = await client.responses.create(**fields)
    reasoning = "".join(
        part.text for item in reply.output if item.type == "reasoning" for part in item.content
    )
    return reasoning, reply.output_text, reply.status == "incomplete", reply.usage.output_tokens


async def messages(url, stream, **fields):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="none", max_retries=0) as client:
        if stream:
            async with client.messages.stream(**fields) as manager:
                reply = await manager.get_final_message()
        else:
            reply = await client.messages.create(**fields)
    assert all(block.signature for block in reply.content if block.type == "thinking")
    reasoning, text = ("".join(getattr(b, key, "") for b in reply.content) for key in ("thinking", "text"))
    return reasoning, text, reply.stop_reason == "max_tokens", reply.usage.output_tokens


SDK_CALLS = {CHAT: chat, COMPLETIONS: completions, RESPONSES: responses, MESSAGES: messages}
SCRIPTS = {"healthy": [HEALTHY], "recovered": [REASONING_LOOP, HEALTHY], "cut": [REASONING_LOOP]}


async def ask_with_sdk(url, path, stream, scripts):
    """The reasoning, the answer, whether it hit a limit, and its tokens."""
    fields = request(attempts(*scripts), path)
    return await SDK_CALLS[path](url, stream, extra_body={"vllm_xargs": fields.pop("vllm_xargs")}, **fields)


@pytest.mark.parametrize("outcome", SCRIPTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("path", APIS)
@pytest.mark.parametrize("upstream", ENGINES, ids=lambda url: "vllm" if url else "scripted")
async def test_the_sdk_gets_a_sound_reply(start, upstream, path, stream, outcome):
    gate = await start(upstream=upstream)

    reasoning, answer, is_limited, tokens = await ask_with_sdk(gate.url, path, stream, SCRIPTS[outcome])

    assert (await gate.logged())["outcome"] == outcome
    assert is_limited == (outcome == "cut")
    assert 0 < tokens < 400
    if outcome == "cut":
        assert START + LAP.strip() in reasoning
        assert reasoning.count(LAP.strip()) <= (3 * 400 / len(LAP) if stream else 1)
    else:
        assert answer.endswith("Hello there.")
        assert answer.count("Hello") == 1
        assert stream or START not in reasoning
