"""The rules for text that repeats back to back, `exact` and `numbered`, and how long each kind may run."""

import re

from gate.detector._finding import Finding
from gate.detector._settings import DEFAULTS
from gate.detector._tail import Tail

RECORDS_CHARS = 11_000
"""Room for ten identical records of 1,000 characters in an answer."""

STUTTER_CHARS = 2000
"""The most that a short lap of words gets in reasoning."""


LIST_LAP_BYTES = 2048
"""A numbered list with a longer lap is left to `drift` and `stall`."""

_COUNTING_CHARS = 4500
"""How long a sentence may count up. Healthy case-by-case work does so for a while."""

_DIGITS = b"0123456789"
_WORD = re.compile(r"[a-zA-Z]{2}|[^\W\d\x00-\x7f]")
_SPACED_WORD = re.compile(r" [^\W\d]+(?=[ ,.])")
_FORMULA = re.compile(r"\\[a-z]{3}")
_NUMBER = re.compile(rb"\d+")
_LIST_NUMBER = re.compile(
    r"(?<![A-Za-z_])(?<!\w[(\[])\d+(?:[.):\]](?!\d)|、|．|）|：)|(?<=\n)\d+ |(?<=第)\d".encode()
)


def chars_before_hold(lap: int) -> int:
    """How long a repetition runs before it counts as one: two laps, but within bounds for short laps."""
    return 2 * lap if lap > 200 else min(340, max(200, 2 * lap))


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
            self._usual = _usual(self._tail.text(self._tail.period), self.start, answer=self._answer)
        return Finding("exact", self.start, self.lap, at - self.start, self._usual)


class Numbered:
    """Follows the period of the text less its digits, for as long as the numbers in it count up."""

    __slots__ = ("_answer", "_last_digit", "_plain", "_raw", "_usual", "_whole", "is_list", "lap", "start")

    def __init__(self, raw: Tail, plain: Tail, *, answer: bool) -> None:
        self._raw, self._plain, self._answer = raw, plain, answer
        self.start = self.lap = self._usual = 0
        self.is_list = False
        """True under list numbers; false where the counter is inside a sentence."""
        self._last_digit = -LIST_LAP_BYTES
        self._whole = True
        """Whether the numbers have counted up for as long as the plain tail has had its period."""

    def look(self, piece: bytes, at: int, reach: int) -> bool:
        """Add the raw tail's newest piece to the plain one, and say whether the text counts up."""
        plain, rest = self._plain, piece.translate(None, _DIGITS)
        if len(rest) < len(piece):
            self._last_digit = at
        if reach > LIST_LAP_BYTES:
            reach = LIST_LAP_BYTES
        if not plain.extend(rest, reach if at - self._last_digit < reach else 0):
            self.lap, self._whole = 0, True
        if plain.matched <= self._raw.matched or plain.matched * 5 < plain.period:
            return False
        if self._counts_up(at):
            return True
        self.lap, self._whole = 0, plain.matched < plain.period
        return False

    def finding(self, at: int) -> Finding:
        """The repetition so far."""
        usual = self._usual if self.is_list else max(self._usual, _COUNTING_CHARS)
        return Finding("numbered", self.start, self.lap, at - self.start, usual)

    def _counts_up(self, at: int) -> bool:
        raw, plain = self._raw, self._plain
        item = plain.text(plain.period)
        if not _WORD.search(item * 2):
            return False
        # A number at the very end may be unfinished.
        end = _before_digits(raw.data, len(raw.data))
        size = plain.period + plain.matched
        first = _start_of(raw.data, min(size, 2 * plain.period + 128), end)
        last_lap = _start_of(raw.data, plain.period, end)
        changes = _changes(raw.data, first, last_lap, end)
        self.is_list = all(rises and opens_item for rises, opens_item in changes)
        mostly_rises = 2 * sum(rises for rises, _ in changes) >= len(changes)
        # Rows of data count up for good reasons; a sentence or a formula that does so is running away.
        if not (changes and (self.is_list or (mostly_rises and not self._answer and _is_sentence(item)))):
            return False
        if not self.lap:
            begin = _start_of(raw.data, size, end) if self._whole else first
            lap = raw.data[last_lap:end].decode(errors="ignore")
            self.start, self.lap = at - raw.chars_in(len(raw.data) - begin), len(lap)
            # A simulation may well go through the same few steps a number of times.
            steps = max(2100, min(12 * self.lap, 4000), 5 * self.lap)
            self._usual = max(_usual(lap, self.start, answer=self._answer), steps)
        return True


def _changes(data: bytearray, first: int, last_lap: int, end: int) -> list[tuple[bool, bool]]:
    """For each number that differs from the one a lap earlier: whether it rose, and opens a list item."""
    numbers = list(_NUMBER.finditer(data, first, end))
    per_lap = sum(number.start() >= last_lap for number in numbers)
    return [
        ((len(old[0]), old[0]) < (len(new[0]), new[0]), bool(_LIST_NUMBER.match(data, new.start())))
        for old, new in zip(numbers, numbers[per_lap:], strict=False)
        if old[0] != new[0]
    ]


def _start_of(data: bytearray, size: int, end: int) -> int:
    """Where the stretch before `end` starts that has `size` bytes besides its digits."""
    start = end
    while size > 0 and start > 0:
        piece = data[max(0, start - size) : start]
        size -= len(piece.translate(None, _DIGITS))
        start = _before_digits(data, start - len(piece))
    return start


def _before_digits(data: bytearray, end: int) -> int:
    before = data[max(0, end - 256) : end]
    return end - len(before) + len(before.rstrip(_DIGITS))


def _is_sentence(item: str) -> bool:
    return len(_SPACED_WORD.findall(item)) >= 10 or ("\n" not in item and bool(_FORMULA.search(item)))


def _usual(lap: str, start: int, *, answer: bool) -> int:
    """How many characters a repetition of this lap may run under the default thresholds."""
    size = len(lap)
    # Healthy outputs do say a thing three times running.
    laps = size * 7 // 2 + 180
    if answer:
        laps = max(laps, min(11 * size, RECORDS_CHARS))
    else:
        # A retry throws away all the reasoning so far, and long reasoning often stutters and goes on.
        stutter = DEFAULTS.repeat_chars + max(0, start - 5000) // 10
        records = 10 * size if '":' in lap else 0
        laps = max(laps, min(max(stutter, records), STUTTER_CHARS))

    # A grid may have as many equal rows as it has columns, and some more.
    numbers, worded = len(_NUMBER.findall(lap.encode())), _WORD.search(lap * 2)
    if numbers and (not worded or numbers > max(20, sum(map(str.isalpha, lap)))):
        return max(laps, min(max(4000, size * numbers * 7 // 5), 16_000) * (2 if answer else 1))
    if worded:
        return laps
    signs = len("".join(lap.split())) if "\n" in lap else 0
    return max(laps, min(max(750, size * signs * 7 // 5), 6600 if answer else 2200))
