"""When the kernel gathers a whole reply's events."""

from gate.proxy.batching import Batching
from tests.rig import HEALTHY, PROSE, THOUGHT


def test_many_short_replies_turn_batching_off_and_one_long_reply_turns_it_on():
    batching, kind = Batching(), ("chat",)
    for _ in range(100):
        batching.note(kind, 2)
    assert (batching.pays(kind), batching.pays(("messages",)), batching.pays(())) == (False, True, False)

    batching.note(kind, 300)

    assert batching.pays(kind)


async def test_the_end_of_a_batched_reply_is_not_missed(start):
    gate, text = await start(), PROSE[:300]

    answer = await gate.ask({"text": THOUGHT + text, "delay_ms": 1}, stream_interval=1)

    assert (answer.text().strip(), gate.engine.requests[0].headers["Connection"]) == (text.strip(), "close")
    assert "Connection" not in (await gate.ask(HEALTHY)).headers
