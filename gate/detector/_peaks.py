"""The highest score under each threshold, less what the request called for."""

from collections.abc import Iterable
from typing import NamedTuple


class _Rise(NamedTuple):
    start: int
    at: int
    before: float


class Peaks:
    """A stretch raises the peaks before the request is asked about it, so each last rise can be undone."""

    __slots__ = ("_excused_to", "_rises", "values")

    def __init__(self, keys: Iterable[str]) -> None:
        self.values: dict[str, float] = dict.fromkeys(keys, 0)
        self._excused_to = 0
        self._rises: dict[str, _Rise] = {}

    def settle(self, key: str, score: int) -> None:
        """Take the score of a loop, which nothing undoes."""
        self._rises.pop(key, None)
        self.values[key] = max(self.values[key], score)

    def record(self, key: str, score: int, start: int, at: int) -> None:
        """Take the score of a stretch that is no loop so far, unless it began in an excused one."""
        if score > self.values[key] and start >= self._excused_to:
            last = self._rises.get(key)
            before = last.before if last and last.start == start else self.values[key]
            self._rises[key], self.values[key] = _Rise(start, at, before), score

    def excuse(self, start: int, at: int) -> None:
        """Undo what this stretch did, under any rule."""
        self._excused_to = at
        for key, rise in self._rises.items():
            if rise.at > start:
                self.values[key] = rise.before
