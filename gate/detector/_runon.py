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
        marked = "." in text or "," in text
        if marked or not (text.isspace() or (text.count(" ") > len(text) // 32 and _WORDS.fullmatch(text))):
            self._start = at
        elif at - self._start >= _SHORTEST:
            return Finding("runon", self._start, 0, at - self._start)
        return None
