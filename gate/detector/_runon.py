"""The rule for word salad and for endless blank space, neither of which need repeat: `runon`."""

import re

from gate.detector._finding import Finding

_WORDS = re.compile(r"(?:[^\W\d_]|[ '’-])+")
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
    if text.isspace():
        return True
    # Letters with no spaces may be DNA or Thai, and many capitals make a chain of names.
    spaces = text.count(" ")
    return (
        spaces > len(text) // 32 and bool(_WORDS.fullmatch(text)) and 3 * sum(map(str.isupper, text)) < spaces
    )
