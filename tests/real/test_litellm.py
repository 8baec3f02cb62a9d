"""The official SDKs, with a real LiteLLM proxy in front of the gate, and with one behind it.

`LOOP_GATE_TEST_LITELLM` names the `litellm` program.
"""

import asyncio
import contextlib
import json
import os
import subprocess
from types import SimpleNamespace
from typing import Any, NamedTuple

import anthropic
import openai
import pytest
import pytest_asyncio
from aiohttp.test_utils import TestServer
from openai.lib.streaming.chat import ChatCompletionStreamState

from bench.speed.relays import LITELLM_LOCAL_TABLES, Relay
from gate.demo.engine import Engine
from tests.process import free_port, gate_process, until
from tests.rig import (
    ANSWER_LOOP,
    APIS,
    CHAT,
    COMPLETIONS,
    HEALTHY,
    LAP,
    MESSAGES,
    PROSE,
    REASONING_LOOP,
    RESPONSES,
    START,
    THOUGHT,
    attempts,
)

PROGRAM, KEY = os.environ.get("LOOP_GATE_TEST_LITELLM"), "sk-loop-gate-test"
pytestmark = [
    pytest.mark.skipif(not PROGRAM, reason="needs LiteLLM"),
    pytest.mark.asyncio(loop_scope="module"),
]

ROUTES = [*((model, path) for model in ("hosted_vllm", "openai") for path in APIS), ("native", MESSAGES)]
"""LiteLLM translates Messages to another API, except for the model `native`."""
ENGINE_FIELDS = {"stream_interval", "return_token_ids", "include_reasoning", "continue_final_message"}

each_route = pytest.mark.parametrize(("model", "path"), ROUTES)
each_api = pytest.mark.parametrize("path", APIS)
each_delivery = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Seen(NamedTuple):
    """A reply as an SDK hands it over."""

    answer: str
    is_limited: bool
    parts: list[Any]
    headers: Any

    @property
    def signs(self):
        """Where the client can read that the request looped."""
        body = "".join(part.to_json(indent=None, warnings=False) for part in self.parts)
        found = {
            "stop_reason": '"stop_reason":"repetition_detected"' in body,
            "field": '"loop_gate":{' in body,
            "header": any(name.endswith("x-loop-gate") for name in self.headers),
        }
        return {sign for sign, is_there in found.items() if is_there}


async def ask_sdk(url, path, prompt, *, stream, limit=8000, **fields):
    """Streams go through the SDK's accumulator, where the API has one."""
    sdk, headers = anthropic if path == MESSAGES else openai, {}

    async def keep_headers(response):
        headers.update(response.headers)

    http = sdk.DefaultAsyncHttpxClient(event_hooks={"response": [keep_headers]})
    make, url = (sdk.AsyncAnthropic, url) if path == MESSAGES else (sdk.AsyncOpenAI, f"{url}/v1")
    async with make(base_url=url, api_key=KEY, max_retries=0, http_client=http) as client:
        return Seen(*await _CALLS[path](client, prompt, stream, limit, fields), headers)


async def _chat(client, prompt, stream, limit, fields):
    messages = [{"role": "user", "content": prompt}]
    reply = await client.chat.completions.create(messages=messages, stream=stream, max_tokens=limit, **fields)
    parts = [chunk async for chunk in reply] if stream else [reply]
    if stream:
        state = ChatCompletionStreamState()
        for chunk in parts:
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    (choice,) = reply.choices
    assert choice.message.role == "assistant"
    return choice.message.content or "", choice.finish_reason == "length", parts


async def _completions(client, prompt, stream, limit, fields):
    reply = await client.completions.create(prompt=prompt, stream=stream, max_tokens=limit, **fields)
    parts = [chunk async for chunk in reply] if stream else [reply]
    choices = [choice for part in parts for choice in part.choices]
    (finish,) = (choice.finish_reason for choice in choices if choice.finish_reason)
    return "".join(choice.text or "" for choice in choices), finish == "length", parts


async def _responses(client, prompt, stream, limit, fields):
    fields = {"input": prompt, "max_output_tokens": limit, **fields}
    if not fields.pop("accumulate", True) and stream:
        reply = [event async for event in await client.responses.create(stream=True, **fields)][-1].response
    elif stream:
        async with client.responses.stream(**fields) as events:
            reply = [event async for event in events][-1].response
    else:
        reply = await client.responses.create(**fields)
    return reply.output_text, reply.status == "incomplete", [reply]


async def _messages(client, prompt, stream, limit, fields):
    fields = {"messages": [{"role": "user", "content": prompt}], "max_tokens": limit, **fields}
    if stream:
        async with client.messages.stream(**fields) as events:
            parts = [event async for event in events if event.type == "message_delta"]
            reply = await events.get_final_message()
    else:
        parts = [reply := await client.messages.create(**fields)]
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, reply.stop_reason == "max_tokens", parts


_CALLS = {CHAT: _chat, COMPLETIONS: _completions, RESPONSES: _responses, MESSAGES: _messages}


def playing(*scripts):
    """A prompt with the script: LiteLLM drops unknown fields on some APIs.

    Each lap is escaped, as the gate is more patient with words that come from the prompt.
    """
    text = json.dumps(attempts(*scripts))
    for lap in {script["loop"] for script in scripts if "loop" in script}:
        text = text.replace(json.dumps(lap), '"' + "".join(f"\\u{ord(char):04x}" for char in lap) + '"')
    return f"SCRIPT{text}"


@contextlib.asynccontextmanager
async def litellm_process(models, folder):
    port, config = free_port(), folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": models}))
    env = {f"LITELLM_LOCAL_{what}": "True" for what in LITELLM_LOCAL_TABLES.split()}
    env |= {"LITELLM_MASTER_KEY": KEY, "HOME": str(folder), "PATH": os.environ["PATH"]}
    command = [PROGRAM, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    with await asyncio.to_thread(subprocess.Popen, command, env=env, cwd=folder) as process:
        try:
            await Relay("litellm", port, process).ready()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def deployment(name, provider, url, **info):
    settings = {"model": f"{provider}/scripted", "api_base": f"{url}/v1", "api_key": "none"}
    return {"model_name": name, "litellm_params": settings, "model_info": info}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    """One LiteLLM: client -> LiteLLM -> `behind` -> engine, and client -> `in_front` -> LiteLLM -> engine."""
    async with contextlib.AsyncExitStack() as stack:
        engine, enter = Engine(), stack.enter_async_context
        engine_url = f"http://127.0.0.1:{(await enter(TestServer(engine.app))).port}"
        behind = await enter(gate_process(engine_url, "mode: enforce"))
        models = [
            *(deployment(provider, provider, behind.url) for provider in ("hosted_vllm", "openai")),
            deployment("native", "hosted_vllm", behind.url, supported_endpoints=[MESSAGES]),
            *(deployment(name, "hosted_vllm", engine_url) for name in ("named", "unnamed")),
        ]
        url = await enter(litellm_process(models, tmp_path_factory.mktemp("litellm")))
        in_front = await enter(gate_process(url, "mode: enforce\nmodels: {named: {}}"))
        yield SimpleNamespace(url=url, engine=engine, behind=behind, in_front=in_front)


async def ask_logged(url, gate, *args, **fields):
    """What the client saw, and the gate's log line. There is just one: LiteLLM does not try again."""
    before = len(gate.generations())
    seen = await ask_sdk(url, *args, **fields)
    (line,) = await until(lambda: gate.generations()[before:])
    return seen, line


@pytest.fixture
def ask_litellm(site):
    return lambda *args, **fields: ask_logged(site.url, site.behind, *args, **fields)


@pytest.fixture
def ask_gate(site):
    site.engine.requests.clear()
    return lambda *args, **fields: ask_logged(site.in_front.url, site.in_front, *args, **fields)


@each_route
@each_delivery
async def test_a_client_of_litellm_gets_the_recovered_answer(ask_litellm, model, path, stream):
    seen, line = await ask_litellm(path, playing(REASONING_LOOP, HEALTHY), model=model, stream=stream)

    assert (line["outcome"], seen.is_limited) == ("recovered", False)
    assert seen.answer.endswith("Hello there.")
    assert path == COMPLETIONS or seen.answer.strip() == "Hello there."


@pytest.mark.parametrize("model", ["hosted_vllm", "openai"])
async def test_a_streamed_answer_is_continued_through_litellm(ask_litellm, model):
    seen, line = await ask_litellm(CHAT, playing(ANSWER_LOOP, {"text": "Done."}), model=model, stream=True)

    assert (line["outcome"], seen.answer.count(START), seen.is_limited) == ("recovered", 1, False)
    assert seen.answer.endswith("Done.")


def signs_of_a_cut(model, path, stream):
    """What LiteLLM lets through. It renames the header to `llm_provider-x-loop-gate`."""
    whole, streamed = {
        CHAT: ({"stop_reason", "header"}, {"stop_reason", "field"} if model == "openai" else {"stop_reason"}),
        COMPLETIONS: ({"stop_reason"}, set()),
        RESPONSES: ({"field", "header"}, {"field"}),
        MESSAGES: ({"field"}, {"field"}) if model == "native" else (set(), set()),
    }[path]
    return streamed if stream else whole


@each_route
@each_delivery
async def test_what_tells_a_cut_from_the_clients_own_limit(ask_litellm, model, path, stream):
    cut, line = await ask_litellm(path, playing(REASONING_LOOP), model=model, stream=stream)
    limited, _ = await ask_litellm(path, playing({"text": PROSE}), model=model, stream=stream, limit=20)

    assert (line["outcome"], cut.is_limited, limited.is_limited) == ("cut", True, True)
    assert (cut.signs, limited.signs) == (signs_of_a_cut(model, path, stream), set())


@each_route
@each_delivery
@pytest.mark.parametrize(
    "wish", [{"loop_gate": "off"}, {"extra_headers": {"X-Loop-Gate": "off"}}], ids=["field", "extra_headers"]
)
async def test_a_client_of_litellm_opts_out_in_the_body(ask_litellm, model, path, stream, wish):
    """Where LiteLLM drops the gate's own field, its `extra_headers` field still works."""
    prompt = playing(REASONING_LOOP, HEALTHY)
    passes_fields = path in (CHAT, COMPLETIONS) or (model, path) == ("hosted_vllm", MESSAGES)

    _, line = await ask_litellm(path, prompt, model=model, stream=stream, limit=30, extra_body=wish)

    assert line["mode"] == ("off" if passes_fields or "extra_headers" in wish else "enforce")


@pytest.mark.parametrize("token", [" no", " again", " checking"])
@pytest.mark.parametrize("retry", ["loops", "recovers"])
async def test_the_gate_acts_before_litellms_guard_against_identical_chunks(ask_litellm, token, retry):
    """That guard ends a stream with an error after 100 equal chunks of three characters or more."""
    retries = {"loops": {"loop": token}, "recovers": {"text": " Done."}}
    prompt = playing({"text": THOUGHT + START, "loop": token}, retries[retry])

    seen, line = await ask_litellm(CHAT, prompt, model="hosted_vllm", stream=True)

    assert (line["outcome"], seen.is_limited) == (("cut", True) if retry == "loops" else ("recovered", False))


async def test_without_the_gate_that_guard_ends_the_stream_with_an_error(site):
    prompt = playing({"text": THOUGHT + START, "loop": " again"})

    with pytest.raises(openai.APIError, match="repeating the same chunk"):
        await ask_sdk(site.url, CHAT, prompt, model="unnamed", stream=True)


@each_api
@each_delivery
async def test_in_front_of_litellm_a_healthy_reply_is_unchanged(site, ask_gate, path, stream):
    alone = await ask_sdk(site.url, path, playing(HEALTHY), model="named", stream=stream)

    seen, line = await ask_gate(path, playing(HEALTHY), model="named", stream=stream)

    assert (line["mode"], line["outcome"], line["attempts"]) == ("enforce", "healthy", 1)
    assert (seen.answer, seen.is_limited, seen.signs) == (alone.answer, False, set())


@each_api
@each_delivery
async def test_in_front_of_litellm_a_named_model_recovers_with_standard_fields(site, ask_gate, path, stream):
    seen, line = await ask_gate(path, playing(REASONING_LOOP, HEALTHY), model="named", stream=stream)

    assert (line["outcome"], seen.is_limited) == ("recovered", False)
    assert seen.answer.endswith("Hello there.")
    assert seen.signs == {"field" if stream else "header"}
    first, retry = (received.json for received in site.engine.requests)
    for sent in (first, retry):
        assert not sent.keys() & ENGINE_FIELDS
        assert "continuous_usage_stats" not in sent.get("stream_options", {})
    assert retry.keys() - first.keys() <= {"seed", "temperature", "top_p", "presence_penalty"}
    await until(lambda: not site.engine.running, seconds=5)


@each_api
@each_delivery
async def test_in_front_of_litellm_other_models_are_only_reported(site, ask_gate, path, stream):
    prompt = playing({"text": "<think>", "loop": LAP * 2}, HEALTHY)

    seen, line = await ask_gate(path, prompt, model="unnamed", stream=stream, limit=250)

    assert (line["mode"], line["reason"], line["attempts"]) == ("shadow", "unknown_engine", 1)
    assert (seen.is_limited, seen.signs) == (True, set())
    assert line["loops"] or path == COMPLETIONS  # an answer's loop has to be longer
    assert [bool(received.json.get("stream")) for received in site.engine.requests] == [stream]
