import copy
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.analysis.judging import judge
from gate.analysis.outputs import Layout, NoTextError
from gate.detector import Thresholds
from tests.analysis.made import LOOP, chat
from tests.analysis.test_rows import VALUES
from tests.analysis.test_scan import REPLIES

ASKED = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
ROWS = [
    *({"request": {"messages": ASKED}, **row} for row, _ in REPLIES.values() if isinstance(row, dict)),
    {"input": ASKED, "response": REPLIES["responses"][0]},
    chat(LOOP) | {"usage": {"completion_tokens": 9}},
    {"text": LOOP, "prompt": "Hi", "completion_tokens": 9, "finish_reason": "stop"},
    {"text": LOOP, "loop_gate_sample": 1, "channel": "tool", "skipped_chars": 9},
]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(range(len(ROWS))), st.data(), VALUES | st.just(10**400))
def test_a_row_with_any_value_replaced_is_judged_or_refused_by_name(number, data, value):
    row = copy.deepcopy(ROWS[number])
    options = list(places(row))
    holder, key = options[data.draw(st.integers(0, len(options) - 1))]
    holder[key] = value
    outputs = []
    with suppress(NoTextError, ValueError):
        outputs = Layout().outputs(row, "f:1")

    for output in outputs:
        finding = judge(output, Thresholds()).finding
        assert isinstance(output.model, str)
        assert output.tokens >= 0
        assert finding is None or 0 <= finding.share_after_alarm < 1
