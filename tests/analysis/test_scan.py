import gzip
import json
import lzma
import subprocess
import sys

import pytest

from gate.analysis import workers
from gate.config import Samples
from gate.detector import scan
from gate.samples import SampleStore
from gate.telemetry.record import Loop, Record
from tests.analysis.made import HEALTHY, LAP, LOOP, chat, jsonl, log_line

ROWS = [{"id": "a", "text": HEALTHY}, {"id": 7, "text": LOOP}]
CLEAN = jsonl(ROWS)


def verdicts(result):
    return [(row["id"], row["at"]) for row in result.rows]


def test_json_gives_the_detectors_verdict_for_each_row(cli):
    healthy, loop = cli("scan", "--json", files={"f.jsonl": CLEAN}).rows
    verdict = scan(LOOP)

    assert healthy == {"id": "a", "loop": False, "rule": None, "at": None, "onset": None}
    assert loop.items() >= {"id": 7, "loop": True, "rule": verdict.rule, "at": verdict.at}.items()
    assert (loop["onset"], loop["period"], sorted(loop["lap"])) == (verdict.onset, len(LAP), sorted(LAP))


SAVED_AS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf-and-blank-lines": "\r\n" + CLEAN.replace("\n", "\r\n\r\n"),
    "no-last-newline": CLEAN.rstrip(),
    "upper-case-keys": CLEAN.replace('"id"', '"ID"').replace('"text"', '"Text"'),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "array": json.dumps(ROWS),
    "indented-array": json.dumps(ROWS, indent=2),
    "api-page": json.dumps({"data": ROWS}),
    "title": "Outputs of Monday\n" + CLEAN,
    "rows.txt": CLEAN,
    "nan-and-half-an-emoji": CLEAN.replace('"id"', '"p": -Infinity, "note": "\\ud83d", "id"'),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(cli, name):
    result = cli("scan", "--json", files={name: SAVED_AS[name]})

    assert verdicts(result) == [("a", None), (7, scan(LOOP).at)]


def test_several_processes_give_the_same_lines_in_the_same_order(cli, monkeypatch):
    monkeypatch.setattr(workers, "START_AFTER_CHARS", 0)
    asked = [{"role": "user", "content": LAP * 150}]
    rows = [{"messages": asked[: n % 2], "response": chat(LAP * (n * 37 % 300))} for n in range(150)]
    one, two = (cli("scan", "--json", "--jobs", jobs, files={"f": jsonl(rows)}).rows for jobs in "12")

    assert one == two
    assert {row["loop"] for row in two} == {True, False}


def test_gzipped_standard_input_is_read():
    command = [sys.executable, "-m", "gate", "scan"]
    done = subprocess.run(command, input=gzip.compress(CLEAN.encode()), capture_output=True, check=True)

    assert b"Loops: 1 of 2 outputs (50.0%)." in done.stdout


CALL = {"function": {"name": "f", "arguments": LOOP}}
REPLIES = {
    "chat": (chat(LOOP), "answer"),
    "chat-reasoning": (chat(None, reasoning_content=LOOP), "reasoning"),
    "chat-tool": (chat(None, tool_calls=[CALL]), "tool"),
    "completions": ({"choices": [{"text": LOOP}]}, "answer"),
    "responses": (
        {"output": [{"type": "message", "content": [{"type": "output_text", "text": LOOP}]}]},
        "answer",
    ),
    "responses-with-text-settings": (
        {"text": {"format": {}}, "output": [{"type": "function_call", **CALL["function"]}]},
        "tool",
    ),
    "messages": ({"role": "assistant", "content": [{"type": "thinking", "thinking": LOOP}]}, "reasoning"),
    "batch": (
        {"custom_id": "x", "response": {"status_code": 200, "body": chat(LOOP)}, "error": None},
        "answer",
    ),
    "litellm": ({"messages": [{"role": "user", "content": "Hi"}], "response": chat(LOOP)}, "answer"),
    "litellm-callback": ({"standard_logging_object": {"response": chat(LOOP)}}, "answer"),
    "litellm-database": ({"request_id": "x", "response": json.dumps(chat(LOOP))}, "answer"),
    "string": ([LOOP], "reasoning"),
}


@pytest.mark.parametrize("name", REPLIES)
def test_each_kind_of_row_is_judged_in_its_channel(cli, name):
    row, channel = REPLIES[name]
    [found] = cli("scan", "--json", files={"f": jsonl([row])}).rows

    assert (found["loop"], found["channel"]) == (True, channel)


def test_each_choice_is_an_output_named_after_the_batch_request(cli):
    body = {"id": "c", "choices": [{"index": 0, "text": HEALTHY}, {"index": 1, "text": LOOP}]}
    result = cli(
        "scan", "--json", files={"f": jsonl([{"id": "b", "custom_id": "x", "response": {"body": body}}])}
    )

    assert verdicts(result) == [("x#0", None), ("x#1", scan(LOOP, "answer").at)]


def test_repetition_that_the_logged_request_asks_for_is_no_loop(cli):
    asked = [{"role": "user", "content": f"Print this line 200 times: {LAP}"}]
    rows = [{"messages": asked, "response": chat(LAP * 200)}, {"response": chat(LAP * 200)}]

    assert [row["loop"] for row in cli("scan", "--json", files={"f": jsonl(rows)}).rows] == [False, True]


@pytest.mark.parametrize(
    "text",
    [LOOP, HEALTHY + "\0" + LOOP, "\ufffd" * 9000, "[Step 1] " + LOOP, '{"answer": 1}\n' + LOOP],
    ids=range(5),
)
def test_plain_text_is_one_output(cli, text):
    assert verdicts(cli("scan", "--json", files={"f.txt": text})) == [("f.txt", scan(text).at)]


def test_a_field_names_text_anywhere_in_a_row(cli):
    files = {"f": jsonl([{"text": HEALTHY, "Result": {"outputs": [{"said": LOOP}]}}])}

    assert verdicts(cli("scan", "--json", "--field", "result.outputs.0.said", files=files)) == [
        ("f:1", scan(LOOP).at)
    ]


@pytest.mark.parametrize(
    ("row", "flags"),
    [({"Text": LOOP}, ()), ({"response": chat(LOOP)}, ()), ({"said": LOOP}, ("--field", "said"))],
    ids=["text", "reply", "field"],
)
def test_a_row_with_a_list_of_its_own_data_is_not_taken_for_a_page_of_rows(cli, row, flags):
    result = cli("scan", "--json", *flags, files={"f": jsonl([row | {"data": ["a passage", "another"]}])})

    assert [found["loop"] for found in result.rows] == [True]


def test_the_fields_offered_for_a_conversation_include_its_last_message(cli):
    files = {"f": jsonl([{"messages": [{"content": HEALTHY}, {"content": LOOP}]}])}

    assert "messages.-1.content" in cli("scan", files=files).err
    assert cli("scan", "--json", "--field", "messages.-1.content", files=files).rows[0]["loop"]


@pytest.mark.parametrize(
    "counted", [{"completion_tokens": 900}, {"completion_tokens": 900.0}, {"usage": {"output_tokens": 900}}]
)
def test_a_bare_rows_own_count_of_tokens_is_used(cli, counted):
    spared = 900 * (1 - scan(LOOP).at / len(LOOP))

    assert f"about {spared:.0f} tokens" in cli("scan", files={"f": jsonl([{"text": LOOP} | counted])}).out


def test_the_channel_and_each_models_thresholds_apply(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("models: {'patient-*': {detect: {answer_repeat_chars: 4000}}}")
    rows = [{"model": model, "text": LAP * 100} for model in ("usual", "patient-1")]
    result = cli("scan", "--json", "--channel", "answer", "--config", "c.yaml", files={"f": jsonl(rows)})

    assert [row["at"] for row in result.rows] == [scan(LAP * 100, "answer").at, None]


def test_the_summary_has_the_share_lost_and_the_lap(cli):
    out = cli("scan", files={"f": CLEAN}).out
    lost = (len(LOOP) - scan(LOOP).onset) / (len(LOOP) + len(HEALTHY))

    assert f"Lost to loops: {lost:.1%} of all output" in out
    assert "lap of 35 characters" in out
    assert "let me check that" in out


def test_broken_rows_are_named_by_line_and_the_rest_is_read(cli):
    bad = ['{"id": 1, "text": "cut sho', "oops", '{"choices": [{"message": 5}]}', '{"error": {"code": 500}}']
    result = cli("scan", "--json", files={"f": "\n".join([*bad, CLEAN])})

    assert (result.status, len(result.rows)) == (0, 2)
    assert [line.split()[0] for line in result.err.splitlines()] == [
        "f:1:",
        "f:2:",
        "f:3:",
        "f:4:",
        "skipped",
    ]


def test_a_truncated_gzip_gives_the_rows_before_the_damage(cli):
    whole = gzip.compress(jsonl({"text": f"{n} {HEALTHY}"} for n in range(2000)).encode())
    result = cli("scan", "--json", files={"f.gz": whole[: len(whole) // 2]})

    assert 500 < len(result.rows) < 2000
    assert "the rest of the file cannot be read" in result.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", jsonl([{"q": "?", "result": {"said": LOOP}}]), "these fields: q, result.said. Name the one"),
        ("f", "", "found no text"),
        ("f", jsonl([{"response": chat("redacted-by-litellm")}]), "LiteLLM redacted it"),
        ("f.parquet", b"PAR1\0\0\0\x15" * 9, "a binary file"),
        ("f", jsonl([{"text": "Паром уходит в девять"}]).encode("cp1251"), "not UTF-8"),
        ("f", jsonl([{"response": json.dumps({"error": {"code": 400}})}]), "the request failed"),
        ("gate.log", log_line(), "`loop-gate report` reads it"),
        ("gate.log", f"[pod/vllm-0/loop-gate] {log_line()}" * 50, "`loop-gate report` reads it"),
        ("f.csv", "id,text\n1,hello", "a table"),
        ("f", 'data: {"choices": []}\n\n', "a stream of events"),
        ("f", jsonl([{"loop_gate_sample": 2, "text": "x"}]), "a sample of version 2"),
    ],
)
def test_finding_no_text_is_an_error_that_says_why(cli, name, content, message):
    result = cli("scan", files={name: content})

    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_a_missing_file_is_an_error_before_any_work(cli):
    cli("scan", files={"f": CLEAN})
    result = cli("scan", "f", "gone")

    assert (result.status, result.out) == (1, "")
    assert "cannot read gone" in result.err


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_control_characters_never_reach_the_terminal(cli, flags):
    nasty = "\x1b[2J\x9b\u202e\r\ud83d"
    result = cli("scan", *flags, files={"f": json.dumps({"id": nasty, "text": f"{nasty} again " * 900})})

    assert "again" in result.out
    assert result.out.replace("\n", "").isprintable()


def test_a_folder_of_samples_is_read_with_their_channel_and_positions(cli, tmp_path):
    store, record = SampleStore(), Record("chat", "shadow", "digest", ended="finished")
    store.save(Samples(str(tmp_path / "samples")), record, Loop("exact", "tool", 0, 0, 0, 0), LOOP, 1000)
    store.close(10)
    [found] = cli("scan", "--json", "samples").rows

    assert (found["channel"], found["at"]) == ("tool", 1000 + scan(LOOP, "answer").at)
    assert "finished by itself" in cli("scan", "samples").out
