"""A prompt's token ids are taken out of a stream, however it is split."""

import json

from hypothesis import given
from hypothesis import strategies as st

from gate.dialects.prompt_ids import PromptIds
from tests.dialects.test_sse import cut_at

DECOY = 'Say "prompt_token_ids":[1] again.'


def stream(ids, separators=(",", ":")):
    events = [{"model": DECOY, "prompt_token_ids": ids, "prompt_text": None}, {"token_ids": [7]}]
    return "".join(f"data: {json.dumps(event, separators=separators)}\n\n" for event in events).encode()


def take(reads, keep=lambda size: True):
    ids = PromptIds()
    return ids, b"".join(data if ids.is_complete else ids.take_from(data, keep) for data in reads)


@given(
    st.none() | st.lists(st.integers(0, 300_000)),
    st.sampled_from([(",", ":"), (", ", ": ")]),
    st.lists(st.integers(0, 1 << 20), max_size=60),
)
def test_any_split_gives_the_ids_and_the_stream_without_them(sent, separators, cuts):
    ids, rest = take(cut_at(stream(sent, separators), cuts))

    assert (list(ids), len(ids)) == (sent or [], len(sent or []))
    assert rest == stream(None, separators)


def test_ids_that_do_not_fit_in_memory_are_still_taken_out_and_none_is_reported():
    whole, room = stream(list(range(1000))), iter([True, False])

    ids, rest = take([whole[:200], whole[200:400], whole[400:]], keep=lambda size: next(room))

    assert (list(ids), len(ids), rest) == ([], 0, stream(None))
