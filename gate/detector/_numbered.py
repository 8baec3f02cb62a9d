"""The rule for text that repeats but for its rising numbers: `numbered`."""

import re

from gate.detector._finding import Finding
from gate.detector._laps import RECORDS_CHARS, WORD, usual_chars
from gate.detector._tail import Tail

LIST_LAP_BYTES = 2048
"""A numbered list with a longer lap is left to `drift` and `stall`."""

_COUNTING_CHARS = 7000
"""How long a sentence may count up. Healthy case-by-case work does so for a while."""

_DIGITS = b"0123456789"
_IDEOGRAPH = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_SPACED_WORD = re.compile(r" [^\W\d]+(?=[ ,.])")
_FORMULA = re.compile(r"\\[a-z]{3}")
_NUMBER = re.compile(rb"\d+")
_LIST_NUMBER = re.compile(
    # Not part of a name, an index or a time of day, nor a label or a key in code.
    r"(?<![A-Za-z_])(?<!\w[(\[])(?<!\d:)(?!(?:(?<=case )|(?<=  ))\d+:)"
    r"\d+(?:[.):\]](?!\d)|、|．|）|：)|(?<=\n)\d+ |(?<=第)\d".encode()
)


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
        worded = WORD.search(item * 2)
        # Counting is healthy, but for citations without end: `[7] [8] [9]`.
        if not worded and set(item) - set(", ") != set("[]"):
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
        lap = raw.data[last_lap:end].decode(errors="ignore")
        if not (changes and (self.is_list or (mostly_rises and not self._answer and _is_sentence(lap)))):
            return False
        if not self.lap:
            begin = _start_of(raw.data, size, end) if self._whole else first
            self.start, self.lap = at - raw.chars_in(len(raw.data) - begin), len(lap)
            # A simulation may well go through the same few steps a number of times.
            steps = max(2100, min(12 * self.lap, 4000), 5 * self.lap) if worded else RECORDS_CHARS
            self._usual = max(usual_chars(lap, self.start, answer=self._answer), steps)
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


def _is_sentence(lap: str) -> bool:
    """Lines with many numbers are the state of a simulation, whatever words go with them."""
    words = len(_SPACED_WORD.findall(lap)) + len(_IDEOGRAPH.findall(lap)) // 2
    if "\n" in lap:
        return words >= 10 > len(_NUMBER.findall(lap.encode()))
    return words >= 10 or bool(_FORMULA.search(lap))
