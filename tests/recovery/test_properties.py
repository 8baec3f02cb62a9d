"""The state machine with no sockets: any split of a reply gives the same result, and no reply crashes it."""

import functools
import json
import re
from itertools import cycle, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from gate.config import Policy
from gate.dialects import DIALECTS
from gate.dialects.call import Call
from gate.recovery.budget import Budget, Lease
from gate.recovery.commands import Respond, Send
from gate.recovery.generation import Generation
from gate.recovery.plan import Plan
from gate.recovery.reader import Context
from gate.telemetry.log import generation_line
from gate.telemetry.record import Record
from tests.dialects.test_sse import cut_at
from tests.rig import APIS, LAP, PROSE, REASONING_LOOP, TOOLS, call, post, request

MIXED = {"text": f"<think>{PROSE[:200]} 你好</think>{LAP * 15}🎉\n" + call('{"city": "Oslo"}')}
splits = st.lists(st.integers(0, 1 << 20), max_size=60)


def generation_for(path, stream, mode="enforce"):
    dialect, client_call = DIALECTS[path], Call(json.dumps(request({}, path, stream=stream)).encode())
    client_call.engine, context = "vllm", Context(dialect, client_call, Lease(Budget()), lambda: 1.0)
    return Generation(context, Plan(Policy(), mode), Record(dialect.name, mode, ""))


def play(path, stream, replies, mode="enforce"):
    """What the client gets, and the log line, if the engine's replies arrive in these reads."""
    generation = generation_for(path, stream, mode)
    command, sent, replies = generation.start(), b"", list(replies)
    while isinstance(command, Send):
        sent += command.to_client
        reader = generation.opened(200, "text/event-stream", is_compressed=False)
        for data in replies.pop(0) if replies else ():
            if reader and not reader.stopped:
                sent += reader.feed(data)
        command = generation.closed(is_broken=False)
    list(generation.settle())
    sent += command.body if isinstance(command, Respond) else command.tail
    return re.sub(rb'"signature":"\w+"', b"", sent), generation_line(generation.record)


@pytest.fixture(params=APIS)
async def recording(request, start):
    """An API, a healthy stream and a looping one."""
    return request.param, *await record_streams(await start(), request.param)


async def record_streams(gate, path):
    limit = {"max_output_tokens" if "responses" in path else "max_tokens": 1000}
    fields = {"stream": True, **limit, **({"tools": TOOLS[path]} if path in TOOLS else {})}
    bodies = [request(script, path, **fields) for script in (MIXED, REASONING_LOOP)]
    return [(await post(gate.session, gate.upstream + path, body)).body for body in bodies]


def each_event(body):
    return [event + b"\n\n" for event in body.split(b"\n\n")[:-1]]


@pytest.mark.parametrize("stream", [False, True])
def test_any_split_gives_the_client_the_same_bytes(recording, stream):
    path, healthy, looping = recording
    expected = functools.cache(lambda *bodies: play(path, stream, map(each_event, bodies))[0])

    @settings(max_examples=settings().max_examples // 5)
    @given(splits, splits)
    def check(first, second):
        assert play(path, stream, [cut_at(healthy, first)])[0] == expected(healthy)
        assert play(path, stream, [cut_at(looping, first), cut_at(healthy, second)])[0] == expected(
            looping, healthy
        )

    check()
    assert expected(looping, healthy) != expected(healthy) or not stream


def test_half_an_event_after_the_verdict_does_not_disturb_the_retry(recording):
    path, healthy, looping = recording
    half = looping[: len(looping) * 9 // 10].rpartition(b"}\n\n")[0] + b'}\n\ndata: {"a":{}'

    assert play(path, False, [[half], [healthy]])[1]["outcome"] == "recovered"


JUNK = [None, 0, -1, 1.5, True, "", "x", [], {}, [None], [{}], {"type": "x"}]


def mutated(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = mutated(value[key], data)
        return value
    return data.draw(st.sampled_from(JUNK))


@pytest.mark.parametrize(("mode", "stream"), [("shadow", True), ("enforce", True), ("enforce", False)])
def test_no_damaged_event_raises_or_changes_a_healthy_stream(recording, mode, stream):
    path, healthy, looping = recording

    @settings(max_examples=settings().max_examples // 3)
    @given(st.data(), st.booleans())
    def check(data, loops):
        events = each_event(looping if loops else healthy)
        at = data.draw(st.integers(-6, 6) | st.integers(0, len(events) - 1))
        head, _, text = events[at].partition(b"data: ")
        if text.startswith(b"{"):
            events[at] = b"%bdata: %b\n\n" % (head, json.dumps(mutated(json.loads(text), data)).encode())
        with capture_logs():
            sent, line = play(path, stream, [events, each_event(healthy)], mode)
        assert json.dumps(line)
        if stream and not loops:
            assert sent == re.sub(rb'"signature":"\w+"', b"", b"".join(events))

    check()


@pytest.mark.parametrize("text", [b"-1", b"[1]"])
def test_text_that_is_not_a_string_is_passed_on(text):
    event = b'data: {"choices":[{"text":%b}]}\n\n' % text

    with capture_logs():
        assert play("/v1/completions", True, [[event, event]])[0] == event * 2


@given(st.lists(st.tuples(st.sampled_from(["reasoning_content", "content", None]), st.integers(1, 250))))
def test_a_guard_keeps_its_word_on_events_that_go_out_before_it_reads_them(steps):
    """Events of all sizes and changing shapes, in a loop; a step with no channel meets the token limit."""
    generation = generation_for("/v1/chat/completions", stream=True)
    generation.start()
    guard, text = generation.opened(200, "text/event-stream", is_compressed=False), cycle(LAP)

    for key, size in [("reasoning_content", 5)] * 3 + steps:
        delta = {key or "reasoning_content": "".join(islice(text, size))}
        choice = {"delta": delta} | ({} if key else {"finish_reason": "length"})
        event = b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()
        is_sure, out = len(event) < guard.sure_bytes, guard.feed(event)
        assert out == event or not is_sure
        assert not (guard.stopped and b"length" in out)
        if guard.stopped or not key:
            break
