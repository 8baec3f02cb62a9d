"""What each rule cuts and what it spares."""

import json

import pytest

from gate.detector import RULES, Detector, Thresholds, scan
from tests.detector.shapes import ALPHABETS, HEALTHY, LOOPS, Writer, each, endless, numbered, reshuffled

SCRIPTS = ["latin", "cyrillic", "chinese"]
LONG_START = Writer(seed=7).prose(60_000)


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("shape", LOOPS)
def test_a_loop_in_reasoning_is_cut_in_time_however_late_it_starts(shape, script):
    rule, within, write = LOOPS[shape]
    loop = write(Writer(script))

    for start in (0, 3000, 60_000):
        verdict = scan(LONG_START[len(LONG_START) - start :] + loop)

        assert verdict.rule == rule
        assert start - 64 <= verdict.onset < verdict.at <= start + within


@pytest.mark.parametrize("shape", LOOPS)
def test_a_loop_in_an_answer_is_cut_but_not_within_2000_characters(shape):
    assert scan(LOOPS[shape][2](Writer()), "answer").at > 2000


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("shape", HEALTHY)
def test_healthy_text_that_looks_repetitive_passes_on_both_channels(shape, script):
    text = HEALTHY[shape](Writer(script))

    assert (scan(text), scan(text, "answer")) == (None, None)


@pytest.mark.parametrize("script", ALPHABETS)
def test_prose_passes_and_a_repeated_sentence_is_cut_in_any_script(script):
    writer = Writer(script)
    prose, sentence = writer.prose(30_000), writer.sentence()

    verdict = scan(prose + endless(sentence))

    assert (verdict.onset, verdict.period) == (len(prose) + len(sentence), len(sentence))


@pytest.mark.parametrize("lap", [70, 96, 192, 999, 1536, 2048, 7001, 30_000])
def test_an_exact_loop_of_any_lap_is_placed_exactly(lap):
    writer = Writer()
    text = writer.prose(500) + "#" + (writer.prose(lap - 1) + "@") * 40

    verdict = scan(text, "answer", Thresholds(rules=("exact",)))

    assert (verdict.onset, verdict.period) == (501 + lap, lap)


@pytest.mark.parametrize("offset", range(0, 3072, 256))
def test_a_long_lap_is_found_though_most_of_it_is_a_short_repetition(offset):
    writer = Writer()
    lap = ("ab " * 500 + writer.prose(36)) + ("cd " * 500 + writer.prose(36))

    assert scan(writer.prose(offset) + lap * 8, "answer", Thresholds(rules=("exact",))).period == len(lap)


def test_a_numbered_list_keeps_its_first_item():
    item = Writer().words(8)
    opening = "Here is the list:\n"

    verdict = scan(opening + numbered("{}. ", item))

    assert abs(verdict.onset - len(f"{opening}1. {item}\n")) <= 2


def test_a_sentence_that_counts_up_is_a_loop_in_reasoning_only():
    text = each(150, lambda n: f"The next value to try is {n}, but that is not a solution, so we go on. ")

    assert (scan(text).rule, scan(text, "answer")) == ("numbered", None)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_review_that_goes_in_circles_keeps_its_useful_start_and_one_lap(script):
    writer = Writer(script)
    review, points = writer.prose(9000), writer.prose(1500)

    verdict = scan(review + each(30, lambda _: writer.edited(points)))

    assert verdict.rule == "drift"
    assert abs(verdict.onset - len(review + points)) < len(points) / 2
    assert verdict.period == pytest.approx(len(points), rel=0.1)


@pytest.mark.parametrize("channel", ["reasoning", "answer"])
def test_short_stock_sentences_in_any_order_are_drift(channel):
    stock = [
        f"{opening}, {thought}."
        for opening in ("Wait", "Hmm", "No", "Okay")
        for thought in ("I should ask Bob", "that is not right", "let me start over")
    ]

    verdict = scan(" ".join(Writer().random.choices(stock, k=1000)), channel)

    assert verdict.rule == "drift"
    assert verdict.onset < 2000


def test_code_that_all_but_repeats_is_drift_in_reasoning():
    writer = Writer()
    lines = [f"    Result.Add(Item.{writer.words(6).title().replace(' ', '')}());\n" for _ in range(2)]

    assert scan("".join(writer.random.choices(lines, k=400))).rule == "drift"


def test_data_with_nothing_new_stalls_reasoning_only_after_a_very_long_time():
    writer = Writer()
    text = each(4000, lambda _: f"Press {writer.random.choice('AB')}: {writer.number()} (Light Turns Red)\n")

    verdict = scan(text)

    assert (verdict.rule, scan(text, "answer")) == ("stall", None)
    assert verdict.at >= Thresholds().stall_chars


def test_word_salad_and_irregular_blank_space_run_on():
    writer = Writer()
    opening = writer.prose(1000)

    for rest in (writer.words(4000), "".join(writer.random.choices(" \n\t", k=20_000))):
        for channel in ("reasoning", "answer"):
            verdict = scan(opening + rest, channel)

            assert verdict.rule == "runon"
            assert abs(verdict.onset - len(opening)) < 100


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("size", [1, 7, 60, 200, 201, 500, 1000])
def test_an_answer_may_hold_ten_identical_records_or_2000_characters_of_them(size, script):
    record = Writer(script).prose(size)

    assert scan("[" + ",\n".join([record] * 10) + "]", "answer") is None
    assert scan(endless(record, 2000), "answer") is None


def test_a_flood_of_one_call_is_cut_and_forty_similar_calls_pass():
    def call(page):
        return "\nlist_issues " + json.dumps({"repo": "shop/backend", "query": "is open " * 9, "page": page})

    assert scan(call(1) * 40, "answer").rule == "exact"
    assert scan(each(40, call), "answer") is None


@pytest.mark.parametrize(
    "shape", ["unit tests", "records that differ in id", "log", "sparse grid", "options"]
)
def test_a_repetitive_file_passes_as_a_json_argument(shape):
    assert scan("\nwrite_file " + json.dumps({"content": HEALTHY[shape](Writer())}), "answer") is None


@pytest.mark.parametrize("lap", [1, 20, 60, 100])
def test_a_lower_threshold_cuts_that_far_into_the_loop(lap):
    text = endless(Writer().words(40)[:lap].replace(" ", "x"))

    assert 300 <= scan(text, "answer", Thresholds(answer_repeat_chars=300)).at < 400


@pytest.mark.parametrize("shape", LOOPS)
def test_a_higher_threshold_is_a_floor_for_every_rule(shape):
    text = LOOPS[shape][2](Writer())[:99_000]

    assert scan(text, thresholds=Thresholds(repeat_chars=100_000)) is None
    assert scan(text, "answer", Thresholds(answer_repeat_chars=100_000)) is None


def test_patience_scales_the_evidence():
    text = endless(Writer().sentence())

    assert Detector("answer", patience=1.5).feed(text).at == pytest.approx(
        1.5 * scan(text, "answer").at, abs=99
    )


def test_reasoning_with_more_to_lose_gets_more_patience():
    stutter = endless("Wait, let me check that. ", 1500)

    assert scan(stutter)
    assert scan(LONG_START + stutter) is None


def test_a_rule_that_is_off_neither_cuts_nor_holds_nor_scores():
    detector = Detector(thresholds=Thresholds(rules=()))

    detector.feed(reshuffled(Writer(), 5) + numbered("{}. ", "again") + endless("a b "))

    assert (detector.verdict, detector.repeating, detector.peaks) == (None, False, {})


def test_every_rule_names_thresholds_that_exist_and_only_classic_is_off():
    names = {name for rule in RULES.values() for name in rule.thresholds.values()}

    assert names <= set(Thresholds.__struct_fields__)
    assert set(RULES) - set(Thresholds().rules) == {"classic"}


@pytest.mark.parametrize(
    "stock",
    [
        ["Wait. ", "No. ", "Hmm. ", "Okay. ", "Let me think. ", "Done. "],
        ["I'll write the code.\n", "Let's go.\n", "Ready.\n", "Proceeding.\n", "(End of thought)\n"],
    ],
)
def test_reasoning_that_shuffles_a_few_short_remarks_is_cut(stock):
    verdict = scan("".join(Writer().random.choices(stock, k=3000)))

    assert verdict.rule == "drift"
    assert verdict.at < 16_000
