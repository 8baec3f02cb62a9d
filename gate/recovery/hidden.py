"""Loops that send no text, because the engine's parser holds it back. Only their token ids arrive."""

from collections import deque
from collections.abc import Sequence

import msgspec

from gate.detector import Detector, Thresholds, Verdict

_MAX_LAP_TOKENS = 1024
_TRIVIAL_LAP_TOKENS = 3
"""A lap of so few different tokens is white space or a marker, which any prompt has as well."""
_COPYING_PATIENCE = 8.0


class HiddenTokens:
    """Watches one unbroken run of hidden tokens, each spelled as a word."""

    CHARS_PER_TOKEN = 4

    def __init__(self, thresholds: Thresholds, prompt_ids: Sequence[int]) -> None:
        self._thresholds = msgspec.structs.replace(thresholds, rules=("exact",))
        self._prompt_ids = prompt_ids
        self._recent: deque[int] = deque(maxlen=_MAX_LAP_TOKENS)
        self._detector = Detector("answer", self._thresholds)

    def feed(self, ids: list[int]) -> Verdict | None:
        self._recent.extend(ids)
        verdict = self._detector.feed("".join(map(_spell, ids)))
        if verdict and self._is_copying(verdict.period // self.CHARS_PER_TOKEN):
            # Some parsers hold a whole argument back, and this one may be a file that was asked for.
            self._prompt_ids = ()
            self._detector = Detector("answer", self._thresholds, patience=_COPYING_PATIENCE)
            return None
        return verdict

    def _is_copying(self, lap_tokens: int) -> bool:
        lap = set(list(self._recent)[-lap_tokens:])
        return len(lap) > _TRIVIAL_LAP_TOKENS and len(lap.intersection(self._prompt_ids)) >= 0.8 * len(lap)


def _spell(token: int) -> str:
    return "".join(chr(0x4E00 + (token >> shift & 0xFF)) for shift in (16, 8, 0)) + " "
