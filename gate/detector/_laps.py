"""How long each kind of lap may repeat, given what healthy outputs do with it."""

import re

from gate.detector._settings import DEFAULTS

RECORDS_CHARS = 11_000
"""Room for ten identical records of 1,000 characters in an answer."""

STUTTER_CHARS = 2000
"""The most that a short lap of words gets in reasoning."""

WORD = re.compile(r"[a-zA-Z]{2}|[^\W\d\x00-\x7f]")
_NUMBER = re.compile("[0-9]+")
_LITERAL = re.compile(r"\b(?:null|none|nil|nan|true|false|0x[0-9a-f]+)\b", re.IGNORECASE)


def chars_before_hold(lap: int) -> int:
    """How long a repetition runs before it counts as one: two laps, but within bounds for short laps."""
    return 2 * lap if lap > 200 else min(340, max(200, 2 * lap))


def usual_chars(lap: str, start: int, *, answer: bool) -> int:
    """How many characters a repetition of this lap may run under the default thresholds."""
    size = len(lap)
    if answer:
        words = min(11 * size, RECORDS_CHARS)
    else:
        # A retry throws away all the reasoning so far, and long reasoning often stutters and goes on.
        stutter = DEFAULTS.repeat_chars + max(0, start - 5000) // 10
        records = 10 * size if '":' in lap else 0
        words = min(max(stutter, records), STUTTER_CHARS)
    # Healthy outputs do say a thing three times running.
    return max(size * 7 // 2 + 180, words, _data_chars(lap, answer=answer))


def _data_chars(lap: str, *, answer: bool) -> int:
    """The room for an array or a grid, which may have as many equal rows as columns, and some more."""
    size = len(lap)
    # The lap may begin inside a word, so the middle one of three is read.
    cells = _LITERAL.sub(lambda literal: "#" * len(literal[0]), lap * 3)[size : 2 * size + 1]
    numbers, worded = len(_NUMBER.findall(lap)), WORD.search(cells)
    if numbers and (not worded or numbers > max(20, sum(map(str.isalpha, lap)))):
        return min(max(4000, size * numbers * 7 // 5), 16_000) * (2 if answer else 1)
    if worded:
        return 0
    if lap not in cells:
        return STUTTER_CHARS
    signs = len("".join(lap.split()))
    # A box or a blank table is wider than its few signs.
    columns = max(signs, 30) if signs and "\n" in lap else 0
    return min(max(750, size * columns * 7 // 5), 6600 if answer else 2200)
