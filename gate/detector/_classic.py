"""The 32-word rule, `classic`, for people who move from a gate that uses it. Its memory is not bounded."""

import re
from collections import deque
from collections.abc import Iterator

from gate.detector._settings import Thresholds

_RUN = re.compile(r"(\S+)|\s+")


class Classic:
    """Counts every window of words since the start of the text."""

    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._window: deque[str] = deque(maxlen=thresholds.classic_window_words)
        self._starts: deque[int] = deque(maxlen=thresholds.classic_window_words)
        self._sightings: dict[int, list[int]] = {}
        self._word: list[str] = []
        self._chars = self._words = self._repeated = 0
        self._trim: tuple[int, int] | None = None
        self.peak = 0.0
        """The highest share of repeated windows since the other conditions were met."""

    def feed(self, text: str) -> Iterator[tuple[int, int, int]]:
        """The position, onset and period at each word that meets the rule. A space ends a word."""
        for run in _RUN.finditer(text):
            if run[1]:
                self._word.append(run[1])
            elif self._word:
                word, self._word = "".join(self._word), []
                if loop := self._count(word, self._chars + run.start()):
                    yield loop
        self._chars += len(text)

    def _count(self, word: str, end: int) -> tuple[int, int, int] | None:
        limits = self._thresholds
        self._words += 1
        self._window.append(word)
        self._starts.append(end - len(word))
        windows = self._words - limits.classic_window_words + 1
        if windows < 1:
            return None
        starts = self._sightings.setdefault(hash(tuple(self._window)), [])
        self._repeated += (0, 2, 1)[min(len(starts), 2)]
        starts.append(self._starts[0])
        if len(starts) == limits.classic_repeats:
            trim = starts[1], starts[1] - starts[0]
            self._trim = min(self._trim or trim, trim)
        if not self._trim or self._words < limits.classic_min_words:
            return None
        self.peak = max(self.peak, self._repeated / windows)
        return (end, *self._trim) if self._repeated >= limits.classic_share * windows else None
