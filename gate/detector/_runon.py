"""The rule for word salad and for endless blank space, neither of which need repeat: `runon`."""

import re

from gate.detector._finding import Finding

_WORDS = re.compile(r"(?:[^\W\d_]|[ '’-])+")
_BLANK = re.compile(r"[nrt]?(?:[\s\u200b-\u200d\u2060\ufeff]|\\[nrt])*\\?")
"""Blank space, also invisible or escaped as in a JSON string. A look may split an escape."""
_IDEOGRAPHS = re.compile(r"[\u3041-\u30fa\u30fc\u3400-\u9fff ]+")
"""Chinese and Japanese have no spaces, but do have punctuation."""
_SHORTEST = 256


class RunOn:
    """Finds where the text last had a mark or a line break between its words."""

    __slots__ = ("_start",)

    def __init__(self) -> None:
        self._start = 0

    def look(self, text: str, at: int) -> Finding | None:
        """Take the characters up to `at`."""
        if "." in text or "," in text or not _runs_on(text):
            self._start = at
        elif at - self._start >= _SHORTEST:
            return Finding("runon", self._start, 0, at - self._start)
        return None


def _runs_on(text: str) -> bool:
    if _BLANK.fullmatch(text) or _IDEOGRAPHS.fullmatch(text):
        return True
    # Letters with no spaces may be DNA or Thai, and many capitals make a chain of names.
    spaces = text.count(" ")
    return (
        spaces > len(text) // 32 and bool(_WORDS.fullmatch(text)) and 3 * sum(map(str.isupper, text)) < spaces
    )
