import gzip
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from tests.analysis.made import attempt, jsonl, log_line

SHADOW = [
    log_line(),
    log_line(attempt(36_200, "capped", alarm=200), model="big"),
    log_line(attempt(500, "finished", alarm=300), at="2026-03-02T09:30:00Z"),
    log_line(attempt(0, "abandoned"), seconds=1800, chars={}),
    log_line(attempt(50, "abandoned")),
]
CUT = attempt(200, "cut", alarm=200)
ENFORCE = [
    log_line(*[CUT] * cuts, *last, mode="enforce", max_tokens=1000)
    for cuts, last in [(1, [attempt(100, "finished")])] * 2 + [(2, [attempt(100, "finished")]), (3, [])]
]


def report(cli, log):
    [figures] = cli("report", "--json", files={"log": log}).rows
    return figures


def test_a_shadow_log_gives_what_enforce_would_save(cli):
    figures = report(cli, "".join(SHADOW))

    assert figures.items() >= {"requests": 5, "loops": 2, "tokens_after_alarm": 36_200}.items()
    assert figures["would_save_slot_hours"] == pytest.approx(3620 / 3600, abs=1e-6)
    assert (figures["finished_by_themselves"], figures["saved_tokens"]) == (1, 0)
    assert (figures["abandoned_unseen"], figures["abandoned_unseen_slot_hours"]) == (1, 0.5)


def test_figures_are_split_by_model_and_by_time(cli):
    figures = report(cli, "".join(SHADOW))

    assert {name: m["would_save_tokens"] for name, m in figures["models"].items()} == {
        "big": 36_000,
        "m": 200,
    }
    assert [(p["start"], p["requests"]) for p in figures["periods"]] == [
        ("2026-03-01T10:00:00+00:00", 4),
        ("2026-03-02T09:00:00+00:00", 1),
    ]


def test_requests_that_got_less_than_the_configured_mode_are_counted_by_reason(cli):
    assert report(cli, log_line() + log_line(reason="many_choices") * 2)["reasons"] == {"many_choices": 2}


def test_an_enforce_log_gives_recovery_by_attempt(cli):
    figures = report(cli, "".join(ENFORCE))

    assert (figures["loops"], figures["recovered"], figures["cut"]) == (4, 3, 1)
    assert figures["saved_tokens"] == 700 + 700 + 500 + 400
    assert figures["recovery"] == [
        {"attempt": 2, "tried": 4, "recovered": 2},
        {"attempt": 3, "tried": 2, "recovered": 1},
    ]


NOISE = 'INFO 03-01 Avg generation throughput: {"a": 1}\n{"event":"started","level":"info"}\n\n'
AS_GIVEN = {
    "prefix-and-timestamps": "".join(f"[pod/vllm-0/loop-gate] 2026-03-01T10:00:00.1Z {x}" for x in SHADOW),
    "loki": "".join(f'2026-03-01T10:00:00Z {{app="vllm"}} {x}' for x in SHADOW),
    "other-lines": NOISE.join(["", *SHADOW, ""]),
    "much-noise-first": NOISE * 20_000 + "".join(SHADOW),
    "a-huge-line": "x" * 3_000_000 + "\n" + "".join(SHADOW),
    "other-order": "".join(reversed(SHADOW)),
    "powershell": "".join(SHADOW).replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress("".join(SHADOW).encode()),
}


@pytest.mark.parametrize("name", AS_GIVEN)
def test_a_log_as_kubectl_gives_it_reads_like_a_clean_one(cli, name):
    assert report(cli, AS_GIVEN[name]) == report(cli, "".join(SHADOW))


@pytest.mark.parametrize(
    "line",
    [
        SHADOW[0][:150] + "\n",
        SHADOW[0][150:],
        SHADOW[0].replace('"version":1', '"version":2'),
        SHADOW[0].replace('"generated_tokens":100', '"generated_tokens":-1'),
        SHADOW[0].replace('"attempts":1', '"attempts":1000000000000'),
        SHADOW[0].replace("2026-03-01T10:00:00Z", "9999-12-31T23:59:59Z"),
    ],
)
def test_a_broken_line_is_named_and_the_rest_counts(cli, line):
    result = cli("report", "--json", files={"log": SHADOW[0] + line + SHADOW[1]})

    assert (result.rows[0]["requests"], result.rows[0]["broken_lines"]) == (2, 1)
    assert result.err.startswith("log:2: skipped")


def test_a_log_without_generations_is_an_error(cli):
    result = cli("report", files={"log": NOISE})

    assert result.status == 1
    assert "found no generation among 2 lines" in result.err


def test_the_text_says_what_enforce_would_save_and_has_saved(cli):
    out = " ".join(cli("report", files={"log": "".join(SHADOW + ENFORCE)}).out.split())

    assert "Enforce would have cut 2 and saved 36,200 tokens" in out
    assert "Enforce stopped 4: 3 recovered (75.0%) and 1 ended as a cut" in out


def test_the_share_of_false_alarms_is_not_thinned_by_requests_outside_shadow(cli):
    out = " ".join(cli("report", files={"log": "".join(SHADOW + ENFORCE)}).out.split())

    assert "1 of the 2 finished by themselves (20.0% of the requests in shadow)" in out


def test_a_log_that_is_named_twice_counts_once(cli):
    assert cli("report", "--json", ".", files={"log": SHADOW[0]}).rows[0]["requests"] == 1


def test_a_short_time_is_not_shown_as_none(cli):
    assert "<0.0001 slot hours" in " ".join(cli("report", files={"log": log_line(seconds=0.01)}).out.split())


NASTY = "<script src=//x>$\\frac{$\x1b[2J"


@pytest.mark.parametrize(
    ("command", "content"),
    [
        ("report", log_line(model=NASTY)),
        ("calibrate", jsonl([{"id": NASTY, "text": NASTY * 99, "finish_reason": "stop"}])),
    ],
)
def test_a_page_is_self_contained_and_keeps_text_as_text(cli, tmp_path, command, content):
    pytest.importorskip("matplotlib")
    result = cli(command, "--html", "page.html", files={"input": content})
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())

    assert "<script src=//x>" in "".join(texts)
    assert {(tag, a["src"][:18]) for tag, a in tags if "src" in a} == {("img", "data:image/svg+xml")}
    assert "\x1b" not in result.out


def test_a_page_never_overwrites_a_log(cli, tmp_path):
    pytest.importorskip("matplotlib")
    result = cli("report", "--html", files={"a.log": SHADOW[0], "b.log": SHADOW[1]})

    assert (result.status, (tmp_path / "a.log").read_text()) == (1, SHADOW[0])


def test_a_page_without_the_extra_is_an_error_that_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)

    assert "`plot` extra" in cli("report", "--html", "page.html", files={"log": SHADOW[0]}).err


def test_the_commands_import_no_plotting_library_until_a_page_is_asked_for():
    code = "import sys, gate.commands.report, gate.commands.calibrate; print('matplotlib' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
