"""The scripted engine, judged by the official SDKs and by replies recorded from a real vLLM."""

import asyncio
import json
import os
from pathlib import Path

import aiohttp
import anthropic
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.demo.engine import Engine
from gate.demo.parsers import StreamParser, parse
from gate.demo.script import Script

CHAT, COMPLETIONS, RESPONSES, MESSAGES = PATHS = [
    f"/v1/{name}" for name in ("chat/completions", "completions", "responses", "messages")
]
HI = [{"role": "user", "content": "Hi"}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
TOOL_TURN = {"text": f"<think>Hm.</think>I will look.{CALL}"}
TOOLS = [{"type": "function", "function": {"name": "weather"}}]
CAPTURES = os.environ.get("LOOP_GATE_TEST_CAPTURES")


def scripted(script):
    return {"vllm_xargs": {"script": json.dumps(script)}}


def events(text):
    return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]


@pytest.fixture
def engine(request):
    return Engine(**getattr(request, "param", {}))


@pytest.fixture
async def client(engine, aiohttp_client):
    return await aiohttp_client(engine.app)


@pytest.fixture
def post(client):
    return lambda script, path=CHAT, **body: client.post(
        path, json={"messages": HI} | scripted(script) | body
    )


@pytest.fixture
def stream(post):
    async def stream(script, path=CHAT, **body):
        return events(await (await post(script, path, stream=True, **body)).text())

    return stream


async def test_the_openai_sdk_accumulates_a_responses_stream(client):
    async with (
        openai.AsyncOpenAI(base_url=str(client.make_url("/v1")), api_key="-") as sdk,
        sdk.responses.stream(
            model="m",
            input="Hi",
            tools=[{"type": "function", "name": "weather"}],
            extra_body=scripted(TOOL_TURN),
        ) as reply,
    ):
        thought, answer, call = (await reply.get_final_response()).output

    assert (thought.content[0].text, answer.content[0].text) == ("Hm.", "I will look.")
    assert (call.name, call.arguments) == ("weather", '{"city": "Oslo"}')


async def test_the_anthropic_sdk_accumulates_a_messages_stream(client):
    async with (
        anthropic.AsyncAnthropic(base_url=str(client.make_url("")), api_key="-") as sdk,
        sdk.messages.stream(
            model="m", max_tokens=99, messages=HI, tools=[{"name": "weather"}], extra_body=scripted(TOOL_TURN)
        ) as reply,
    ):
        thought, answer, call = (await reply.get_final_message()).content

    assert (thought.thinking, answer.text, call.input) == ("Hm.", "I will look.", {"city": "Oslo"})


@pytest.mark.parametrize(
    ("path", "retry"),
    [(CHAT, {"seed": 1}), (RESPONSES, {"presence_penalty": 1}), (MESSAGES, {"temperature": 1})],
)
async def test_the_word_loop_gives_a_loop_that_a_retry_cures(client, engine, path, retry):
    body = {"messages": [{"role": "user", "content": "Please loop."}], "max_tokens": 500}

    assert (await (await client.post(path, json=body)).text()).count("Let me check that again") > 10
    assert engine.generated_tokens == 500
    assert "It runs 8 times" in await (await client.post(path, json=body | retry)).text()


async def test_an_id_counts_attempts(post):
    script = {"id": "a", "status": 503, "retry": {"status": 429, "retry": {"text": "Hi"}}}

    assert [(await post(script)).status for _ in range(4)] == [503, 429, 200, 200]


@pytest.mark.parametrize("text", [CALL, CALL[:22], CALL[:54]], ids=["after a call", "name", "arguments"])
async def test_hidden_loops_show_only_as_token_ids(stream, text):
    script = {"text": text, "loop": "\n"}
    quiet = await stream(script, tools=TOOLS, max_tokens=200)
    loud = await stream(script, tools=TOOLS, max_tokens=200, return_token_ids=True)

    assert len(quiet) < 20
    assert sum(len(chunk["choices"][0]["token_ids"]) for chunk in loud[1:]) == 200
    assert loud[-2]["choices"][0]["delta"] == {}


async def test_stream_interval_batches_all_but_the_first_token(stream):
    chunks = await stream({"loop": "a "}, COMPLETIONS, max_tokens=11, stream_interval=4)

    assert [len(chunk["choices"][0]["text"]) for chunk in chunks] == [1, 4, 4, 2]


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("script", [{"loop": "a", "delay_ms": 1}, {"then": "stall"}])
async def test_closing_the_socket_ends_the_generation(post, engine, script, streamed):
    async def read():
        async with post(script, stream=streamed) as response:
            await response.read()

    async def until_running(count):
        async with asyncio.timeout(10):
            while engine.running != count:
                await asyncio.sleep(0.001)

    task = asyncio.create_task(read())
    await until_running(1)
    task.cancel()
    await until_running(0)

    assert engine.generated_tokens < 65_536


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("streamed", [True, False])
async def test_a_reset_breaks_the_connection(post, path, streamed):
    with pytest.raises(aiohttp.ClientError):
        await (await post({"text": "Hi", "then": "reset"}, path, stream=streamed)).read()


async def test_faults_end_a_reply_as_they_do_in_vllm(post, stream):
    error, abort, eof = ({"text": "Hi", "then": then} for then in ("error", "abort", "eof"))

    assert (await post(error)).status == 500
    assert (await stream(error))[-1]["error"]["code"] == 500
    assert (await stream(error, MESSAGES))[-1]["type"] == "error"
    assert (await stream(abort))[-1]["choices"][0]["finish_reason"] == "abort"
    assert (await stream(abort, MESSAGES))[-2]["delta"]["stop_reason"] is None
    assert (await stream(abort, RESPONSES))[-1]["type"] == "response.completed"
    assert (await stream(eof))[-1]["choices"][0]["finish_reason"] is None
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream(error, RESPONSES)


@pytest.mark.parametrize("engine", [{"flavour": "sglang"}], indirect=True)
async def test_sglang_has_its_own_shapes(post, stream):
    *_, last, finish = (chunk["choices"][0] for chunk in await stream({"loop": "Hm"}, max_tokens=2))
    refusal = await (await post({}, stream=True, return_token_ids=True)).json()

    assert (last["delta"], last["finish_reason"]) == ({"reasoning_content": "Hm"}, None)
    assert (finish["finish_reason"], finish["matched_stop"]) == ("length", None)
    assert (refusal["object"], refusal["code"]) == ("error", 400)


@pytest.mark.parametrize("engine", [{"flavour": "generic"}], indirect=True)
async def test_a_generic_server_refuses_fields_of_other_engines(post):
    assert (await post({}, seed=1, stream=True, stream_options={"include_usage": True})).status == 200
    assert (await post({}, top_k=1)).status == 400
    assert (await post({}, stream=True, stream_options={"continuous_usage_stats": True})).status == 400


@pytest.mark.parametrize("engine", [{"api_key": "k"}], indirect=True)
async def test_the_api_key_guards_only_v1(client):
    assert (await client.get("/v1/models")).status == 401
    assert (await client.get("/v1/models", headers={"Authorization": "Bearer k"})).status == 200
    assert (await client.get("/health")).status == 200


@pytest.mark.parametrize("engine", [{"history": 2}], indirect=True)
async def test_bad_bodies_are_refused_and_the_last_are_recorded(client, engine):
    bodies = [b"[" * 100_000, b'{"vllm_xargs": {"script": "{\\"txet\\": 1}"}}', b'{"n": "x"}', b"\xff"]

    assert [(await client.post(CHAT, data=body)).status for body in bodies] == [400] * 4
    assert [(r.body, r.json) for r in engine.requests] == [(b'{"n": "x"}', {"n": "x"}), (b"\xff", None)]


WORDS = st.text(st.sampled_from('ab {}":\n\\é'), max_size=12)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(WORDS, WORDS, st.lists(st.dictionaries(WORDS, WORDS | st.dictionaries(WORDS, WORDS)), max_size=3))
def test_both_parsers_agree_on_well_formed_output(thought, answer, calls):
    raw = f"<think>a{thought}</think>a{answer}" + "".join(
        f"<tool_call>\n{json.dumps({'name': 'f', 'arguments': call}, ensure_ascii=False)}\n</tool_call>"
        for call in calls
    )
    pieces = list(filter(None, map(StreamParser(thinking=True, tools=True).feed, Script(raw).tokens())))

    def joined(kind, call=0):
        return "".join(piece.text for piece in pieces if (piece.kind, piece.call) == (kind, call))

    streamed = [(joined("name", i), joined("arguments", i)) for i in range(len(calls))]
    assert parse(raw, thinking=True, tools=True) == (joined("reasoning"), joined("content"), streamed)


# Left out: features that the engine lacks, and cases that depend on where the real tokenizer splits.
NOT_IMITATED = ("logprobs", "stop-", "repetition", "echo", "length", "400-", "404-", "error-", "two-prompts")
LINES = Path(CAPTURES).read_bytes().replace(rb"ms\": 8", rb"ms\": 0").splitlines() if CAPTURES else []
RECORDED = [
    pytest.param(case, id=case["name"])
    for case in map(json.loads, LINES)
    if not any(word in case["name"] for word in (*NOT_IMITATED, "loop-after-tool"))
]
INCIDENTAL = {"id", "call_id", "item_id", "created", "created_at", "signature", "system_fingerprint", "tools"}


def meaning(value):
    """A whole reply, less its nulls, ids, token ids and counts."""
    if isinstance(value, list):
        return [meaning(item) for item in value]
    if isinstance(value, dict):
        return {
            k: meaning(v)
            for k, v in value.items()
            if v is not None and k not in INCIDENTAL and "token" not in k
        }
    return value


def outline(text):
    """The kinds of event in a stream."""
    return {
        event.get("type") or (*sorted(event), *(key for choice in event["choices"] for key in sorted(choice)))
        for event in events(text)
    }


@pytest.mark.parametrize("case", RECORDED)
async def test_replies_match_those_recorded_from_vllm(client, case):
    whole = meaning(await (await client.post(case["path"], json=case["request"])).json())
    streamed = await client.post(case["path"], json=case["request"] | case["stream_only"] | {"stream": True})
    recorded = meaning(json.loads(case["whole"]["body"]))

    assert whole == {key: recorded[key] for key in whole}
    assert outline(await streamed.text()) == outline(case["stream"]["body"])
