"""What holds for any text and any way of feeding it."""

import itertools
import subprocess
import sys
import tracemalloc

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gate.detector import RULES, Detector, Thresholds, scan
from tests.detector.shapes import ALPHABETS, HEALTHY, LOOPS, Writer, endless, numbered

WRITERS = {script: Writer(script) for script in ALPHABETS}
PROSE = {script: writer.prose(4000) for script, writer in WRITERS.items()}
SHAPES = [write(WRITERS["latin"]) for write in (*HEALTHY.values(), *(loop[2] for loop in LOOPS.values()))]
SHAPES += PROSE.values()

laps = st.text(st.characters(), min_size=1, max_size=40) | st.text("ab 01.\n", min_size=1, max_size=40)
parts = st.one_of(
    st.builds(endless, laps, st.integers(0, 3000)),
    st.builds(lambda n, size: SHAPES[n][:size], st.integers(0, len(SHAPES) - 1), st.integers(0, 14_000)),
)
texts = st.lists(parts, max_size=3).map("".join)
channels = st.sampled_from(["reasoning", "answer"])
SHORT_CLASSIC = Thresholds(rules=tuple(RULES), classic_min_words=60, classic_window_words=4)
configs = st.sampled_from([Thresholds(), Thresholds(repeat_chars=200, drift_chars=300), SHORT_CLASSIC])


def chunks(text, sizes):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(text):
            return
        yield text[start : start + size]
        start += size


def state(detector):
    return detector.verdict, detector.chars, detector.repeating, detector.peaks


@given(texts, st.lists(st.integers(0, 300), max_size=8), channels, configs, st.booleans())
@example("7" * 300 + "\ud800" * 900, [], "reasoning", Thresholds(), False)
def test_nothing_depends_on_how_the_text_was_split(text, sizes, channel, config, keep_scoring):
    whole, split = (Detector(channel, config, keep_scoring=keep_scoring) for _ in range(2))

    whole.feed(text)
    for chunk in chunks(text, [*sizes, 1]):
        split.feed(chunk)

    assert state(split) == state(whole)


@given(texts, texts, channels)
def test_a_verdict_never_depends_on_later_text(text, other, channel):
    verdict = scan(text + other, channel)

    if verdict and verdict.at <= len(text):
        assert scan(text, channel) == scan(text[: verdict.at], channel) == verdict
        assert scan(text[: verdict.at - 1], channel) is None
        assert 0 <= verdict.onset < verdict.at
    else:
        assert scan(text, channel) is None


@given(texts, configs)
def test_nothing_changes_within_the_headroom(text, config):
    detector = Detector(thresholds=config, keep_scoring=True)

    while detector.chars < len(text):
        before = detector.verdict, detector.repeating
        assert detector.headroom >= 1
        detector.feed(text[detector.chars : detector.chars + detector.headroom - 1])
        assert (detector.verdict, detector.repeating) == before
        detector.feed(text[detector.chars : detector.chars + 1])


@given(texts, channels)
def test_a_rule_fires_at_its_peak_and_not_above(text, channel):
    scorer = Detector(channel, keep_scoring=True)
    scorer.feed(text)

    for key, peak in scorer.peaks.items():
        rules = tuple(name for name, rule in RULES.items() if rule.thresholds.get(channel) == key)
        others = {other: 10**9 for other in scorer.peaks if other != key and "repeat" not in other}
        for threshold in filter(None, (peak, peak + 1)):
            config = Thresholds(**others, **{key: threshold})
            detector = Detector(channel, config, keep_scoring=True)
            verdict = detector.feed(text)
            if verdict is None or verdict.rule in rules:
                assert bool(verdict) == (threshold <= peak)


def hold_trace(detector, text):
    """Whether each character waits, up to the verdict."""
    return [detector.repeating for _ in itertools.takewhile(lambda char: not detector.feed(char), text)]


@given(st.sampled_from(list(PROSE)), st.integers(0, 300), st.integers(1, 1200), st.booleans(), channels)
@example("latin", 0, 127, True, "reasoning")
@example("latin", 53, 200, False, "answer")
@example("chinese", 91, 200, True, "answer")
def test_a_loop_is_held_early_and_until_its_verdict(script, start, lap, is_list, channel):
    item = PROSE[script][1000 : 1000 + lap]
    if is_list:
        item = "an" + item[: min(lap, 600) - 6] if lap > 6 else "an"
        loop, lap = numbered("{}. ", item, count=1500), len(item) + 4
    else:
        loop = endless(item)
    detector = Detector(channel)
    detector.feed(PROSE[script][:start] + "\n")

    held = hold_trace(detector, loop)

    first = held.index(True)
    assert first <= (350 if lap <= 200 else 3 * lap)
    assert all(held[first:])
    assert detector.verdict


@pytest.mark.parametrize("loop", [endless("No, wait. ", 1000), numbered("{}. ", "No, wait.", count=80)])
def test_held_text_is_released_soon_after_it_breaks_out(loop):
    detector = Detector("answer")
    detector.feed(loop)
    was_held = detector.repeating

    held = hold_trace(detector, PROSE["latin"])

    assert was_held
    assert not any(held[64:])


@pytest.mark.parametrize("gap", [100, 300, 2000])
def test_a_sentence_that_is_quoted_again_never_waits(gap):
    quote, prose = PROSE["latin"][:120], PROSE["latin"][200:]

    assert not any(hold_trace(Detector(), quote + prose[:gap] + quote + prose[gap:]))


def test_the_first_verdict_stands_and_peaks_go_on_only_if_asked():
    text = endless("Again. ", 9000)
    plain, scoring = Detector(), Detector(keep_scoring=True)

    assert plain.feed(text) == scoring.feed(text) == plain.feed("Something new.")
    assert plain.chars == 9014
    assert plain.peaks["repeat_chars"] < 700 < 8900 < scoring.peaks["repeat_chars"]


@pytest.mark.parametrize("unit", [PROSE["latin"], PROSE["chinese"], "😀" * 99, "7", "a" * 999 + "b"], ids=len)
def test_memory_stays_under_256_kib(unit):
    text = endless(unit, 200_000)
    tracemalloc.start()
    try:
        Detector(keep_scoring=True).feed(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 256 << 10


def test_the_detector_imports_no_http_library():
    code = "import sys, gate.detector; sys.exit('aiohttp' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "setting", [{"repeat_chars": 0}, {"rules": ["exakt"]}, {"classic_share": 2}, {"x": 1}]
)
def test_a_bad_threshold_is_refused(setting):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(setting, Thresholds)
