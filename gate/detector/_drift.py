"""The rules for text that goes in circles with no exact period: `drift` and `stall`.

Both sample a short phrase now and then, and count how often the recent text has used it. Each keeps a
balance, in characters: a worn phrase adds to it and a new one takes from it, down to zero. A suspect
stretch begins where the balance left zero.
"""

import re
import string
import zlib
from statistics import median_low

from gate.detector._finding import Finding
from gate.detector._tail import Tail

WINDOW = 16 << 10
"""Characters in which a phrase is counted."""

_PHRASE_CHARS = 12
_STALL_PHRASE_CHARS = 16
_PASSAGE_CHARS = 48
_BUSY_CHARS = 64
"""Between samples while a stretch is suspected of drift."""
_MOST_CHARS = 96
"""The most that one sample stands for."""
_IDLE_CHARS = 768
"""Between samples while no stretch is suspected."""
_STALL_CHARS = 1024
"""Between the samples of `stall`."""

_SENTENCE = re.compile(r"(?:(?<=[.!?]\s)|(?<=[\n。]))[^\n.!?。]{2,200}(?:[.!?](?=\s)|。)")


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


def _measure(text: str) -> tuple[float, bool]:
    """How far the text is prose, from 0 to 1, and whether it has varied words at all.

    Names, numbers and signs are not prose: healthy work on a problem repeats them freely.
    """
    kinds = text.encode().translate(_KINDS)
    capitals = kinds.count(b"A")
    words = kinds.count(b"a") + capitals - 8 * kinds.count(b"0")
    if not text.isascii():
        capitals = sum(map(str.isupper, text))
    plain = (words - 6 * capitals - 2 * kinds.count(b"#")) / len(text)
    return min(1, max(0, plain - 0.6) / 0.3), words > 0 and len(set(text)) >= 12


class _Balance:
    """Worn characters less new ones.

    The more healthy text came first, the more a retry throws away. So a balance that began `doubling`
    characters in counts half, and later ones less still, down to one part in `most`.
    """

    __slots__ = ("_doubling", "_most", "_rule", "chars", "start")

    def __init__(self, rule: str, doubling: int = 1, most: float = 1) -> None:
        self._rule, self._doubling, self._most = rule, doubling, most
        self.chars, self.start = 0.0, 0

    def finding(self) -> Finding:
        stake = min(1 + self.start / self._doubling, self._most)
        return Finding(self._rule, self.start, 0, self.chars / stake)

    def add(self, gain: float, chars: int, at: int) -> None:
        """Book the last `chars` characters, each at `gain`."""
        if not self.chars:
            self.start = at - chars
        self.chars = max(0, self.chars + gain * chars)


def _uses(tail: Tail, phrase: str) -> int:
    """How often the recent text had this phrase before."""
    utf8 = phrase.encode()
    return max(0, tail.data.count(utf8, -WINDOW * len(utf8) // len(phrase)) - 1)


def _sentence_at(text: str, point: int) -> str | None:
    return next(
        (found[0] for found in _SENTENCE.finditer(text) if found.start() <= point <= found.end()), None
    )


def _wander(sample: int) -> int:
    """How far from the end to sample. Rows of a fixed width must not be sampled in one column."""
    return zlib.crc32(b"%d" % sample) % 80


class Drift:
    """Keeps one balance for prose, which may drift freely, and one for any text that all but repeats."""

    __slots__ = ("_answer", "_passages", "_phrases", "_sampled_at", "_samples", "_tail", "due")

    def __init__(self, tail: Tail, *, answer: bool) -> None:
        self._tail, self._answer = tail, answer
        self._phrases = _Balance("drift")
        self._passages = _Balance("drift", doubling=8000, most=4)
        self._samples = self._sampled_at = 0
        self.due = _IDLE_CHARS
        """The position from which the next sample is wanted."""

    def look(self, at: int) -> list[Finding]:
        """Take a sample, and return the stretches that are under suspicion."""
        chars, self._sampled_at = min(at - self._sampled_at, _MOST_CHARS), at
        self._samples += 1
        recent = self._tail.text(1280)[-320:]
        text = recent[-128:]
        skip = _wander(self._samples)
        uses = _uses(self._tail, text[: len(text) - skip][-_PHRASE_CHARS:])
        prose, worded = _measure(text) if uses > 1 else (0, False)
        # A phrase counts from its third use, and a new one costs little.
        self._phrases.add(prose * min(1, (uses - 1) / 3) if uses else -0.75, chars, at)
        if self._passages.chars or (worded and uses > 2):
            # Further back, so that a sentence has had time to end.
            self._passages.add(self._passage_gain(recent, len(recent) - 96 - skip, worded), chars, at)
        findings = [balance.finding() for balance in (self._phrases, self._passages) if balance.chars]
        self.due = at + (_BUSY_CHARS if findings else _IDLE_CHARS)
        return findings

    def _passage_gain(self, text: str, point: int, worded: bool) -> float:
        """A passage counts from its fourth use, and a new one is dear. A shuffle leaves sentences whole."""
        sentence = _sentence_at(text, point)
        uses = _uses(self._tail, sentence or text[point - _PASSAGE_CHARS : point])
        if not uses:
            return -16 if sentence or self._answer or not self._is_stock_line(text, point) else 0
        # An answer may well be a file of code or data that all but repeats.
        return min(max(0, uses - 2), 4) / 6 if worded and (sentence or not self._answer) else 0

    def _is_stock_line(self, text: str, point: int) -> bool:
        """Short stock lines in a new order make a new passage, but bring nothing new."""
        line = text[text.rfind("\n", 0, point) + 1 :].partition("\n")[0]
        return bool(line) and _uses(self._tail, f"\n{line}\n") > 5


class Stall:
    """Keeps a balance for any text with letters, its digits aside."""

    __slots__ = ("_balance", "_plain", "due")

    def __init__(self, plain: Tail) -> None:
        self._plain = plain
        self._balance = _Balance("stall", doubling=3000, most=6)
        self.due = _STALL_CHARS

    def look(self, at: int) -> list[Finding]:
        """Take a sample, and return the stretch that is under suspicion."""
        text = self._plain.text(512)[-128:]
        cut = max(0, len(text) - _wander(self.due // _STALL_CHARS))
        phrase, end = text[:cut][-_STALL_PHRASE_CHARS:], len(self._plain.data) - len(text[cut:].encode())
        worn = self._plain.data.rfind(phrase.encode(), 0, end - 1) >= 0
        self._balance.add(any(map(str.isalpha, text)) if worn else -1, _STALL_CHARS, at)
        self.due += _STALL_CHARS
        return [self._balance.finding()] if self._balance.chars else []


def locate(tail: Tail, start: int, at: int) -> tuple[int, int]:
    """The onset and the lap of a stretch: back to where longer phrases stop having been used before."""
    data = tail.data
    step = 24 if tail.chars_in(1024) > 768 else 32
    balance = best = 0
    begin, gaps = len(data), [step]
    for end in range(len(data), step, -2 * step):
        twin = data.rfind(data[end - step : end], max(0, end - WINDOW), end - 1)
        balance += 2 if twin >= 0 else -1
        if twin >= 0:
            gaps.append(end - step - twin)
        if balance > best:
            best, begin = balance, end - step
        elif balance < best - 32:
            break
    onset, lap = at - tail.chars_in(len(data) - begin), tail.chars_in(median_low(gaps))
    # The balance, which began at about the third lap, bounds it: it also sees what has left the tail.
    return max(min(onset, start + lap), start - max(4 * lap, 2000)), lap
