"""Tells a list under a rising number from other text that repeats but for its digits."""

import re

DIGITS = b"0123456789"

_NUMBER = re.compile(
    r"(?<![a-z_\d])(?<!\w[(\[])(\d{1,9})[.):\]、．）：](?!\d)|(\d+)", re.ASCII | re.IGNORECASE
)


def with_digits(data: bytearray, size: int, end: int) -> int:
    """Where the stretch before `end` starts that has `size` bytes besides its digits."""
    start = end
    while size > 0 and start > 0:
        piece = data[max(0, start - size) : start]
        start -= len(piece)
        size -= len(piece.translate(None, DIGITS))
        while start > 0 and data[start - 1] in DIGITS:
            start -= 1
    return start


def counts_up(laps: str, last_lap: str) -> bool:
    """Whether, from lap to lap, list numbers rise and no other number changes."""
    numbers, step = _NUMBER.findall(laps), len(_NUMBER.findall(last_lap))
    changed = [(old[0], new[0]) for old, new in zip(numbers, numbers[step:], strict=False) if old != new]
    return bool(changed) and all(old and new and 0 < int(new) - int(old) <= step for old, new in changed)
