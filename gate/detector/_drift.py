"""The rules for text that goes in circles with no exact period: `drift` and `stall`.

Both sample a short phrase now and then, and count how often the recent text has used it. Each keeps a
balance, in characters: a worn phrase adds to it and a new one takes from it, down to zero. A suspect
stretch begins where the balance left zero.
"""

import string
from statistics import median_low

from gate.detector._finding import Finding
from gate.detector._tail import Tail

WINDOW = 16 << 10
"""Bytes in which a phrase is counted."""

_PHRASE_CHARS = 12
_PASSAGE_CHARS = 48
_BUSY_CHARS = 64
"""Between samples while a stretch is suspected of drift."""
_IDLE_CHARS = 512
"""Between samples otherwise. `stall` never samples more often."""


def _byte_table(*groups: tuple[bytes, bytes]) -> bytes:
    table = bytearray(b" " * 256)
    for members, kind in groups:
        for member in members:
            table[member] = kind[0]
    return bytes(table)


_KINDS = _byte_table(
    (string.ascii_letters.encode() + bytes(range(0xC0, 0x100)), b"a"),
    (string.ascii_uppercase.encode(), b"A"),
    (string.digits.encode(), b"0"),
    # E2 and F0 begin arrows, boxes, mathematical signs and emoji.
    (string.punctuation.encode() + b"\xe2\xf0", b"#"),
    (b".,'", b" "),
)


def _measure(text: str) -> tuple[int, int, float]:
    """The letters, the digits, and a weight from 1 for plain words down to 0 for names, numbers and signs."""
    kinds = text.encode().translate(_KINDS)
    digits, capitals = kinds.count(b"0"), kinds.count(b"A")
    letters = kinds.count(b"a") + capitals
    if not text.isascii():
        capitals = sum(map(str.isupper, text))
    plain = letters - 6 * capitals - 4 * digits - 2 * kinds.count(b"#")
    return letters, digits, min(1, max(0, plain / len(text) - 0.6) * 5)


class _Balance:
    __slots__ = ("chars", "start")

    def __init__(self) -> None:
        self.chars, self.start = 0.0, 0

    def add(self, gain: float, chars: int, at: int) -> None:
        """Book the last `chars` characters, each at `gain`."""
        if not self.chars:
            self.start = at - chars
        self.chars = max(0, self.chars + gain * chars)


class Drift:
    """The balances of both rules."""

    __slots__ = ("_answer", "_passages", "_phrases", "_samples", "_stall", "_stall_at", "_tail", "due")

    def __init__(self, tail: Tail, *, answer: bool) -> None:
        self._tail, self._answer = tail, answer
        self._phrases, self._passages, self._stall = _Balance(), _Balance(), _Balance()
        self._stall_at = self._samples = 0
        self.due = _IDLE_CHARS
        """The position from which the next sample is wanted."""

    def look(self, at: int) -> list[Finding]:
        """Take a sample, and return the stretches that are under suspicion."""
        text, data = self._tail.text(512)[-128:], self._tail.data
        # The offset wanders, or rows of a fixed width would always be sampled in the same column.
        self._samples += 1
        sample = text[: len(text) - self._samples * 31 % 53]
        uses = data.count(sample[-_PHRASE_CHARS:].encode(), -WINDOW) - 1
        letters, digits, prose = _measure(text) if uses > 0 else (0, 0, 0)

        # Prose may drift freely: a phrase counts from its third use, and a new one costs little.
        self._phrases.add(prose * min(1, (uses - 1) / 3) if uses > 0 else -0.5, _BUSY_CHARS, at)
        if not self._answer:
            # Code and data must all but repeat: a passage counts from its fourth use, and a new one is dear.
            worded = letters > 8 * digits and len(set(text)) >= 12
            if self._passages.chars or (uses > 2 and worded):
                copies = data.count(sample[-_PASSAGE_CHARS:].encode(), -WINDOW) - 1
                self._passages.add(
                    worded * min(max(0, copies - 2), 4) / 5 if copies else -16, _BUSY_CHARS, at
                )
        findings = [Finding("drift", b.start, 0, b.chars) for b in (self._phrases, self._passages) if b.chars]
        busy = bool(findings)

        if (chars := at - self._stall_at) >= _IDLE_CHARS:
            self._stall_at, stall = at, self._stall
            stall.add(min(1, uses / 8) * (letters > 0) if uses > 0 else -1, chars, at)
            # The more healthy reasoning came first, the more it takes.
            findings.append(Finding("stall", stall.start, 0, stall.chars / min(1 + stall.start / 2000, 6)))

        self.due = at + _BUSY_CHARS if busy else self._stall_at + _IDLE_CHARS
        return findings

    def locate(self, start: int, at: int) -> tuple[int, int]:
        """The onset and the lap of a stretch: back to where longer phrases stop having been used before."""
        data = self._tail.data
        step = 24 * len(data) // self._tail.chars_in(len(data))
        balance = best = 0
        begin, gaps = len(data), [step]
        for end in range(len(data), step, -2 * step):
            twin = data.rfind(data[end - step : end], max(0, end - WINDOW), end - 1)
            balance += 1 if twin >= 0 else -1
            if twin >= 0:
                gaps.append(end - step - twin)
            if balance > best:
                best, begin = balance, end - step
            elif balance < best - 32:
                break
        onset, lap = at - self._tail.chars_in(len(data) - begin), self._tail.chars_in(median_low(gaps))
        # The balance knows better where the stretch is older than the tail, or made of short phrases.
        return (start if not best or onset - start > (at - start) // 3 else onset), lap
