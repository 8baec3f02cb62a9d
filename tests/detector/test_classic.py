"""The 32-word rule."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gate.detector import Detector, Thresholds, scan
from tests.detector.shapes import Writer, endless


def by_definition(words, size, min_words, repeats, share):
    """How many words it takes, counting everything afresh after each."""
    for count in range(max(size, min_words), len(words) + 1):
        windows = Counter(tuple(words[i : i + size]) for i in range(count - size + 1))
        repeated = sum(n for n in windows.values() if n > 1)
        if max(windows.values()) >= repeats and repeated >= share * windows.total():
            return count
    return None


@given(
    st.lists(st.sampled_from(["a", "bb", "слово"]), min_size=20, max_size=80),
    st.sampled_from([" ", "\n", "\u3000"]),
    st.tuples(st.integers(1, 4), st.integers(1, 30), st.integers(2, 5), st.floats(0, 1)),
)
def test_it_fires_at_the_end_of_the_word_that_meets_its_four_parameters(words, space, parameters):
    names = ("classic_window_words", "classic_min_words", "classic_repeats", "classic_share")
    config = Thresholds(rules=("classic",), **dict(zip(names, parameters, strict=True)))
    count = by_definition(words, *parameters)

    verdict = scan(space.join(words) + space, thresholds=config)

    assert (verdict and verdict.at) == (count and len(space.join(words[:count])))


def test_it_waits_for_3000_words_and_keeps_one_lap():
    lap = Writer().words(50) + " "
    text = "Start. " + endless(lap)
    detector = Detector(thresholds=Thresholds(rules=("classic",)))

    verdict = detector.feed(text)

    assert len(text[: verdict.at].split()) == 3000
    assert (verdict.onset, verdict.period) == (7 + len(lap), len(lap))
    assert detector.peaks["classic_share"] > 0.99
