import io
import json
import tracemalloc
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.analysis import rows, sources

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
ROWS = st.lists(st.dictionaries(st.text(max_size=4), VALUES, max_size=3), max_size=5)
QUICK = settings(derandomize=True, max_examples=60, deadline=None)


def read(text, chunk=1 << 16):
    """The rows with their line numbers, and the warnings."""
    warnings = []
    with (
        patch.object(sources, "HEAD_CHARS", chunk),
        patch.object(rows, "_CHUNK_CHARS", chunk),
        patch.object(rows, "warn", warnings.append),
    ):
        return list(rows.Rows(sources.Source(Path("f"), io.BytesIO(text.encode()), int))), warnings


@QUICK
@given(ROWS, st.sampled_from([None, 2, "\t"]), st.booleans(), st.integers(1, 40))
def test_any_layout_read_in_any_chunks_gives_the_same_rows(values, indent, as_array, chunk):
    dumps = json.JSONEncoder(indent=indent, ensure_ascii=False).encode
    found, warnings = read(dumps(values) if as_array else "\n".join(map(dumps, values)), chunk)

    assert ([value for _, value in found], warnings) == (values, [])


@QUICK
@given(ROWS.filter(bool), st.data(), st.integers(1, 40))
def test_a_line_cut_short_anywhere_costs_only_itself(values, data, chunk):
    lines = [json.dumps(value) for value in values]
    broken = data.draw(st.integers(0, len(lines) - 1))
    lines[broken] = lines[broken][: data.draw(st.integers(1, len(lines[broken]) - 1))]
    found, warnings = read("\n".join(lines), chunk)

    assert found == [(n + 1, value) for n, value in enumerate(values) if n != broken]
    assert [warning.split()[0] for warning in warnings] == [f"f:{broken + 1}:"]


@QUICK
@given(st.text('{}[]",:\n 1a\\', max_size=40), st.integers(1, 9))
def test_any_text_is_read_to_its_end(text, chunk):
    found, _ = read(text + '\n{"last": 1}', chunk)

    assert found[-1] == (text.count("\n") + 2, {"last": 1})


def test_a_broken_item_of_an_indented_array_costs_only_itself():
    text = json.dumps([{"a": {"b": n}} for n in range(3)], indent=2).replace('"b": 1', '"b": oops')

    assert read(text) == (
        [(2, {"a": {"b": 0}}), (12, {"a": {"b": 2}})],
        ["f:7: skipped: not valid JSON (Expecting value)"],
    )


def test_a_row_over_the_limit_is_refused_and_the_next_is_read():
    with patch.object(rows, "MAX_ROW_CHARS", 1000):
        found, warnings = read(json.dumps({"text": "x" * 9000}) + '\n{"a": 1}', chunk=10)

    assert (found, warnings) == ([(2, {"a": 1})], ["f:1: skipped: the row is longer than 1,000 characters"])


def test_a_row_nested_too_deeply_is_skipped():
    found, warnings = read('{"a":' * 100_000 + '\n{"a": 1}')

    assert (found, len(warnings)) == ([(2, {"a": 1})], 1)


def test_memory_does_not_grow_with_the_file():
    file = io.BytesIO((json.dumps({"text": "x" * 10_000}) + "\n").encode() * 3000)
    tracemalloc.start()
    count = sum(1 for _ in rows.Rows(sources.Source(Path("f"), file, int)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert count == 3000
    assert peak < 5_000_000
