"""Shadow mode changes nothing, and reports what enforce would have cut."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.process import until
from tests.rig import ANSWER_LOOP, APIS, CHAT, COMPLETIONS, HEALTHY, LAP, REASONING_LOOP, START, request

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", APIS)
async def test_a_loop_runs_to_its_limit_and_is_reported_once(start, path, stream):
    gate = await start("mode: shadow")
    limit = {"max_output_tokens" if "responses" in path else "max_tokens": 1500}
    body = json.dumps(request(REASONING_LOOP, path, stream=stream, **limit), indent=3).encode()

    answer = await gate.post(path, body, {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"})

    line, spans = await gate.logged(), gate.spans.get_finished_spans()
    (event,) = (event for span in spans for event in span.events)
    assert [received.body for received in gate.engine.requests] == [body]
    assert answer.mark is None
    assert (line["outcome"], line["ended"], line["generated_tokens"]) == (
        "would_have_cut",
        "capped",
        pytest.approx(1500, abs=2),
    )
    assert {f"{span.context.trace_id:032x}" for span in spans} == {TRACE_ID}
    assert TRACE_ID in gate.engine.requests[0].headers["traceparent"]
    assert event.name == "would_have_cut"
    assert event.attributes["loop_gate.rule"] == "exact"
    assert event.attributes["loop_gate.channel"] == ("answer" if path == COMPLETIONS else "reasoning")
    assert event.attributes["loop_gate.onset"] == pytest.approx(len(START + LAP), abs=len(LAP))
    after = 1500 - event.attributes["loop_gate.at"] * 7 / len(LAP)
    assert event.attributes["loop_gate.tokens_after_alarm"] == pytest.approx(after, rel=0.05)


async def test_a_flagged_generation_that_finishes_by_itself_says_so(start):
    gate = await start("mode: shadow")

    await gate.ask({"text": "<think>\n" + LAP * 60 + "</think>Done."}, stream=True)

    line = await gate.logged()
    assert (line["outcome"], line["ended"]) == ("would_have_cut", "finished")


async def test_a_whole_request_whose_client_gives_up_is_abandoned(start):
    gate = await start("mode: shadow")
    asking = asyncio.create_task(gate.ask({"text": "Hm", "then": "stall"}))
    await until(lambda: gate.engine.running)

    asking.cancel()

    await until(lambda: not gate.engine.running)
    line = await gate.logged()
    assert (line["outcome"], line["chars"]) == ("abandoned", {})
    assert line["seconds"] > 0


async def test_each_choice_is_watched_by_itself(start, mode):
    gate = await start(mode)

    answer = await gate.ask({"choices": [HEALTHY, REASONING_LOOP]}, n=2, stream=True, max_tokens=500)

    line = await gate.logged()
    assert answer.mark is None
    assert (line["outcome"], line["mode"], line["loops"][0]["choice"]) == ("would_have_cut", "shadow", 1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_each_event_of_a_healthy_stream_arrives_untouched_before_the_next_is_made(
    start, mode, line_end
):
    texts = [
        f'data: {{"x": 1.50, "choices": [{{"delta": {{"content": "w\\u00f6rd {n} "}}}}]}}' for n in range(40)
    ]
    texts += [": keep-alive", 'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}', "data: [DONE]"]
    events, taken = [(text + line_end * 2).encode() for text in texts], asyncio.Semaphore(0)

    async def engine(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await response.write(event)
            await taken.acquire()
        return response

    gate = await start(mode, engine, "vllm")
    async with gate.session.post(gate.url + CHAT, json=request({}, stream=True)) as response:
        for event in events:
            assert await asyncio.wait_for(response.content.readexactly(len(event)), 10) == event
            taken.release()
        assert await response.read() == b""
    assert (await gate.logged())["outcome"] == "healthy"


@pytest.mark.parametrize("stream", [False, True])
async def test_telemetry_holds_no_text_and_no_credential(start, mode, stream):
    gate = await start(mode)
    messages = [{"role": "user", "content": "my private prompt"}]

    await gate.ask(
        ANSWER_LOOP,
        headers={"Authorization": "Bearer hush"},
        messages=messages,
        stream=stream,
        max_tokens=1500,
    )

    assert (await gate.logged())["loops"]
    spans = [span.to_json() for span in gate.spans.get_finished_spans()]
    told = f"{gate.logs} {spans} {(await gate.admin('/metrics')).body}"
    assert not [secret for secret in ("private prompt", "hush", "findings", "me check") if secret in told]


async def test_samples_are_saved_on_opt_in(start, mode, tmp_path):
    gate = await start(f"{mode}samples: {{folder: {tmp_path / 'samples'}}}")

    await gate.ask(REASONING_LOOP | {"retry": HEALTHY}, max_tokens=400)

    (file,) = await until(lambda: list((tmp_path / "samples").glob("*.jsonl")))
    assert json.loads(file.read_text())["text"].startswith("\n" + START + LAP * 5)
