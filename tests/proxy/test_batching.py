"""When the kernel gathers a whole reply's events."""

import pytest

from tests.rig import ANSWER_LOOP, HEALTHY, PROSE, REASONING_LOOP, THOUGHT, attempts


async def test_the_end_of_a_batched_reply_is_not_missed(start):
    gate, text = await start(), PROSE[:300]

    answer = await gate.ask({"text": THOUGHT + text, "delay_ms": 1}, stream_interval=1)

    assert (answer.text().strip(), gate.engine.requests[0].headers["Connection"]) == (text.strip(), "close")
    assert "Connection" not in (await gate.ask(HEALTHY)).headers


@pytest.mark.parametrize("interval", [1, 16])
@pytest.mark.parametrize(("script", "most_tokens"), [(REASONING_LOOP, 400), (ANSWER_LOOP, 1100)])
async def test_batching_does_not_let_a_loop_run_on(start, script, most_tokens, interval):
    gate = await start()

    await gate.ask(attempts(script | {"delay_ms": 1}, HEALTHY), stream_interval=interval)

    assert gate.engine.generated_tokens < most_tokens
