"""The rule for text that repeats back to back: `exact`."""

from gate.detector._finding import Finding
from gate.detector._laps import usual_chars
from gate.detector._tail import Tail


class Exact:
    """Follows the period of the text itself."""

    __slots__ = ("_answer", "_tail", "_usual", "lap", "start")

    def __init__(self, tail: Tail, *, answer: bool) -> None:
        self._tail, self._answer = tail, answer
        self.start = self.lap = self._usual = 0

    def restart(self, at: int) -> None:
        """Take up the tail's new period."""
        tail = self._tail
        self.start, self.lap = at - tail.chars_in(tail.period + tail.matched), tail.chars_in(tail.period)
        self._usual = 0

    def finding(self, at: int) -> Finding:
        """The repetition so far."""
        if not self._usual:
            self._usual = usual_chars(self._tail.text(self._tail.period), self.start, answer=self._answer)
        return Finding("exact", self.start, self.lap, at - self.start, self._usual)
