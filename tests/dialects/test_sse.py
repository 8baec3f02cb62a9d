"""The event parser, and the joining of runs."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from gate.dialects import sse
from gate.dialects.shapes import Shape

objects = st.dictionaries(st.text(max_size=5), st.text() | st.none(), max_size=3)


def cut_at(data, points):
    edges = sorted({0, len(data), *(point % (len(data) + 1) for point in points)})
    return [data[start:end] for start, end in pairwise(edges)]


@st.composite
def spelled(draw, value):
    """An event in any of the spellings that the standard allows."""
    text = json.dumps(value, ensure_ascii=False, indent=draw(st.sampled_from([None, 1])))
    lines = [draw(st.sampled_from(["data: ", "data:"])) + line for line in text.split("\n")]
    before, after = (
        draw(st.lists(st.sampled_from(["event: x", ": data: {", "id: 1"]), max_size=1)) for _ in "ab"
    )
    line_end = draw(st.sampled_from(["\n", "\r\n"]))
    return (line_end.join([*before, *lines, *after]) + line_end * 2).encode()


@given(st.data(), st.lists(objects, max_size=5), st.lists(st.integers(0, 1000)))
def test_any_spelling_and_any_split_give_the_same_events(data, values, points):
    stream, framer = b"".join(data.draw(spelled(value)) for value in values), sse.Framer()

    events = [event for part in cut_at(stream, points) for event in sse.split(framer.feed(part))]

    assert list(map(sse.parse, events)) == values
    assert b"".join(events) == stream


@given(
    st.lists(st.sampled_from([b"data:", b" ", b"{", b"}", b"\n", b"\r", b"\xff", b"[DONE]", b"1"])),
    st.lists(st.integers(0, 99)),
)
def test_garbage_loses_no_byte_and_raises_only_value_errors(parts, points):
    stream, framer = b"".join(parts), sse.Framer()

    events = [event for part in cut_at(stream, points) for event in sse.split(framer.feed(part))]

    assert b"".join(events) + framer.flush() == stream
    for event in events:
        try:
            assert isinstance(sse.parse(event), dict | None)
        except ValueError:
            assert b"data:" in event


def chunk(key, text, count=1):
    body = {
        "id": "c-1",
        "choices": [{"index": 0, "delta": {key: text}}],
        "usage": {"completion_tokens": count},
    }
    return b"data: %b\n\n" % json.dumps(body, separators=(",", ":")).encode()


@given(st.lists(st.tuples(st.sampled_from(["content", "content", "reasoning"]), st.text()), min_size=1))
def test_only_neighbours_of_the_known_shape_are_joined(deltas):
    shape, expected = Shape(), []
    shape.learn(chunk("content", 'say "content":"x"'))
    for count, (key, text) in enumerate(deltas, 1):
        is_joined = key == "content" and expected and expected[-1][0] == key
        _, earlier, _, joined = expected.pop() if is_joined else (key, "", 0, 0)
        expected.append((key, earlier + text, count, joined + 1))

    runs = shape.runs(b"".join(chunk(key, text, count) for count, (key, text) in enumerate(deltas, 1)))

    assert list(runs) == [(chunk(key, text, count), joined) for key, text, count, joined in expected]


def silent_chunk(ids, logprobs=None):
    choice = {"index": 0, "delta": {}, "logprobs": logprobs, "finish_reason": None, "token_ids": ids}
    return b"data: %b\n\n" % json.dumps({"id": "c-1", "choices": [choice]}, separators=(",", ":")).encode()


@given(st.lists(st.integers(0, 300_000), min_size=1))
def test_a_run_of_hidden_tokens_is_one_event_unless_they_have_logprobs(ids):
    scored = [silent_chunk([token], {"content": [{"logprob": 0}]}) for token in ids]

    runs = Shape().runs(b"".join([*(silent_chunk([token]) for token in ids), *scored]))

    assert list(runs) == [(silent_chunk(ids), len(ids)), *((event, 1) for event in scored)]
