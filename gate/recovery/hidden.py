"""Loops that send no text, because the engine's parser holds it back. Only their token ids arrive."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from gate.detector import Detector, Thresholds, Verdict

_MAX_LAP_TOKENS = 1024
_TRIVIAL_LAP_TOKENS = 3
"""A lap of so few different tokens is made of marks that any prompt has as well."""
_COPYING_PATIENCE = 15.0
_UNSUSPECTED_TOKENS = 32
"""Each call hides a few short runs, which are not worth a detector."""


class HiddenTokens:
    """Watches one unbroken run of hidden tokens, each spelled as a word.

    One token over and over is white space or a marker, and is cut as an answer would be. A longer lap may
    be an argument that the parser holds back whole, such as a grid of zeros with one character in each
    token. So that gets as many tokens as an answer gets characters, and more if it comes from the prompt.
    """

    CHARS_PER_TOKEN = 4

    def __init__(self, thresholds: Thresholds, prompt_ids: Iterable[int]) -> None:
        self._thresholds = thresholds
        self._prompt_ids = prompt_ids
        self._recent: deque[int] = deque(maxlen=_MAX_LAP_TOKENS)
        self._detector: Detector | None = None
        self._suspicion: Verdict | None = None
        self.chars = 0

    def feed(self, ids: list[int]) -> Verdict | None:
        """However the ids are split, the verdict is the same. Its places count from the start of the run."""
        self.chars += len(ids) * self.CHARS_PER_TOKEN
        if self._detector is None:
            if len(self._recent) + len(ids) <= _UNSUSPECTED_TOKENS:
                self._recent.extend(ids)
                return None
            self._detector, ids = self._new_detector(patience=1), [*self._recent, *ids]
            self._recent.clear()
        if self._suspicion is None:
            verdict = self._detector.feed(_spell(ids))
            seen = len(ids) - (self.chars - verdict.at) // self.CHARS_PER_TOKEN if verdict else len(ids)
            self._recent.extend(ids[:seen])
            if not verdict or verdict.period <= self.CHARS_PER_TOKEN:
                return verdict
            patience = _COPYING_PATIENCE if self._may_be_copying(verdict) else self.CHARS_PER_TOKEN - 1
            self._suspicion, self._detector, ids = verdict, self._new_detector(patience), ids[seen:]
        verdict = self._detector.feed(_spell(ids))
        return verdict and replace(self._suspicion, at=self._suspicion.at + verdict.at)

    def _new_detector(self, patience: float) -> Detector:
        exact_only = msgspec.structs.replace(self._thresholds, rules=("exact",))
        return Detector("answer", exact_only, patience=patience)

    def _may_be_copying(self, verdict: Verdict) -> bool:
        lap = set(list(self._recent)[-verdict.period // self.CHARS_PER_TOKEN :])
        if len(lap) <= _TRIVIAL_LAP_TOKENS:
            return False
        prompt = set(self._prompt_ids)
        return not prompt or len(lap & prompt) >= 0.8 * len(lap)  # none are kept when memory is short


def _spell(ids: list[int]) -> str:
    return "".join(
        "".join(chr(0x4E00 + (token >> shift & 0xFF)) for shift in (16, 8, 0)) + " " for token in ids
    )
