"""Repetition that the request calls for."""

import json

import pytest

from gate.detector import Detector, scan
from tests.detector.shapes import Writer, each, endless, numbered

LINE = "I will not chew gum during the history lesson.\n"


def user(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("script", ["latin", "cyrillic", "chinese", "thai"])
@pytest.mark.parametrize("role", ["user", "tool"])
def test_an_answer_that_repeats_words_of_the_request_gets_16000_characters(role, script):
    writer = Writer(script)
    sentence = writer.sentence()
    messages = [{"role": role, "content": [{"type": "text", "text": writer.prose(400) + sentence}]}]

    assert 16_000 < scan(endless(sentence), "answer", messages=messages).at < 16_200
    assert scan(endless(sentence), "reasoning", messages=messages).at < 1000


def test_assistant_history_earns_nothing():
    messages = [{"role": "assistant", "content": LINE * 100}, *user("Go on.")]

    assert scan(endless(LINE), "answer", messages=messages).at < 2200


@pytest.mark.parametrize(
    ("prompt", "lap"),
    [
        ("Tell a joke about a goose.", "Goose, goose, goose,\n"),
        ("Write a poem about the sea.", "The sea is a road with no end.\n"),
        ("Name some words that start with Z.", "Z-"),
        ("Hello!", "!"),
    ],
)
def test_a_word_or_two_of_a_short_question_earn_nothing(prompt, lap):
    assert scan(endless(lap), "answer", messages=user(prompt)).at < 2200


@pytest.mark.parametrize(
    ("prompt", "line", "count"),
    [
        (f"Print this line 100 times: {LINE}", LINE, 100),
        (f"{LINE}Write that 2,000 times.", LINE, 2000),
        (f"Say this five hundred times: {LINE}", LINE, 500),
        ("Say banana 5000 times", "Banana ", 5000),
        ("Повтори 900 раз: я больше не буду опаздывать", "Я больше не буду опаздывать\n", 900),
        ("请把“好好学习天天向上”写3000遍", "好好学习天天向上。", 3000),
    ],
)
def test_a_count_in_the_request_is_honoured_and_a_loop_past_it_is_cut(prompt, line, count):
    assert scan(line * count, "answer", messages=user(prompt)) is None
    assert scan(numbered("{}. ", line.strip(), count=count), "answer", messages=user(prompt)) is None
    assert scan(line * count * 5, "answer", messages=user(prompt))


CONVERSIONS = {
    "copy": lambda n: f"{n}. unknown,pending,warehouse\n",
    "markdown": lambda n: "| unknown | pending | warehouse |\n",
    "json": lambda n: json.dumps({"name": "unknown", "state": "pending", "place": "warehouse"}, indent=2),
    "sql": lambda n: "INSERT INTO shipments VALUES ('unknown', 'pending', 'warehouse');\n",
    "argument": lambda n: "unknown,pending,warehouse\\n",
}


@pytest.mark.parametrize("rows", [150, 3000])
@pytest.mark.parametrize("form", CONVERSIONS)
def test_a_repetitive_table_is_copied_or_converted_whole(form, rows):
    prompt = Writer().prose(3000) + "id,name,state,place\n" + each(rows, CONVERSIONS["copy"])

    assert scan(each(rows, CONVERSIONS[form]), "answer", messages=user(prompt)) is None
    assert scan(each(rows * 8, CONVERSIONS[form]), "answer", messages=user(prompt))


def test_a_table_of_numbers_is_copied_whole_also_in_reasoning():
    table = "0,0,0,0.5,0\n" * 3000

    assert scan(table, "answer", messages=user(f"Copy:\n{table}")) is None
    assert scan(table, "reasoning", messages=user(f"Copy:\n{table}")) is None


def test_rows_that_recur_in_no_order_are_copied_whole():
    writer = Writer()
    rows = [writer.sentence() + "\n" for _ in range(6)]
    table = "".join(writer.random.choices(rows, k=1000))

    assert scan(table, "answer")
    assert scan(table, "answer", messages=user(table)) is None


def test_an_argument_with_escaped_characters_still_comes_from_the_request():
    line = Writer("chinese").sentence()

    assert scan(json.dumps(line * 60), "answer")
    assert scan(json.dumps(line * 60), "answer", messages=user(line)) is None


def test_a_huge_prompt_counts_at_both_ends_and_does_not_excuse_every_loop():
    filler = Writer().prose(50_000).replace("\n", " ") + "x" * 30_000_000

    assert scan(LINE * 900, "answer", messages=user(f"Print 900 times: {LINE}{filler}")) is None
    assert scan(endless(LINE), "answer", messages=user(filler)).at < 2200


def test_messages_are_fetched_once_and_only_when_a_rule_is_about_to_fire():
    calls = []
    detector = Detector("answer", messages=lambda: calls.append(1) or user(LINE))

    detector.feed(Writer().prose(20_000) + endless(LINE, 2000))
    before = len(calls)
    detector.feed(endless(LINE, 5000) + Writer().prose(500) + endless("Something else. "))

    assert (before, len(calls), detector.verdict.period) == (0, 1, len("Something else. "))


@pytest.mark.parametrize(
    "junk",
    [None, 7, "text", {"role": "user"}, [None, 3, {"role": []}], user(None), user([None, {"text": 5}, []])],
)
def test_junk_in_the_messages_counts_as_nothing(junk):
    assert scan(endless(LINE), "answer", messages=junk).at < 2200


@pytest.mark.parametrize("channel", ["reasoning", "answer"])
def test_repetition_that_was_asked_for_leaves_the_peaks_as_they_were(channel):
    writer = Writer()
    detector = Detector(channel, messages=user(f"Print this line 200 times: {LINE}"))
    detector.feed(writer.sentence() * 4 + writer.prose(3000))
    before = dict(detector.peaks)

    detector.feed(LINE * 200 + writer.prose(3000))

    assert max(before.values()) > 0
    assert (detector.verdict, detector.peaks) == (None, before)


def test_repetition_past_what_was_asked_for_counts_in_the_peaks():
    detector = Detector("answer", messages=user(f"Print this line 200 times: {LINE}"))

    verdict = detector.feed(endless(LINE))

    assert detector.peaks["answer_repeat_chars"] == verdict.at
