"""When the kernel gathers a whole reply's events."""

import pytest

from gate.demo.generation import Generation
from tests.rig import ANSWER_LOOP, HEALTHY, PROSE, REASONING_LOOP, THOUGHT, attempts


async def test_the_end_of_a_batched_reply_is_not_missed(start):
    gate, text = await start(), PROSE[:300]

    answer = await gate.ask({"text": THOUGHT + text, "delay_ms": 1}, stream_interval=1)

    assert (answer.text().strip(), gate.engine.requests[0].headers["Connection"]) == (text.strip(), "close")
    assert "Connection" not in (await gate.ask(HEALTHY)).headers


async def test_a_connection_is_spent_on_batching_only_while_the_engine_ignores_the_interval(
    start, monkeypatch
):
    gate, long, short = await start(), {"text": THOUGHT + PROSE[:600]}, {"text": THOUGHT + "Yes."}

    await gate.ask(long)
    with monkeypatch.context() as older_release:
        older_release.setattr(Generation, "due", True)
        for script in (long, short, long):
            await gate.ask(script)
    for script in (long, short, long):
        assert (await gate.ask(script)).text().strip() == script["text"].removeprefix(THOUGHT).strip()

    closes = [request.headers.get("Connection") == "close" for request in gate.engine.requests]
    assert closes == [False, False, True, True, True, False, False]


@pytest.mark.parametrize("interval", [None, 1, 16])
@pytest.mark.parametrize(("script", "most_tokens"), [(REASONING_LOOP, 400), (ANSWER_LOOP, 1100)])
async def test_batching_does_not_let_a_loop_run_on(start, script, most_tokens, interval):
    gate = await start()

    await gate.ask(attempts(script | {"delay_ms": 1}, HEALTHY), stream_interval=interval)

    assert gate.engine.generated_tokens < most_tokens
