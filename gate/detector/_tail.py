"""The recent end of a text, as UTF-8, and the period with which it repeats.

Each look costs one search in C. Most searches are short; one in 2**n reaches 2**n times as far, so a
lap of any length is found before its second round is over, at a small constant cost for each character.
"""

PROBE = 48
"""Bytes that must match an earlier place for that distance to be tried as a period."""

NEAR = 800 + PROBE
"""Bytes searched at every look: a lap of 200 characters in any script."""

_CONTINUATION = bytes(range(0x80, 0xC0))


def count_chars(utf8: bytes | bytearray) -> int:
    """How many characters begin in these bytes."""
    return len(utf8.translate(None, _CONTINUATION))


class Tail:
    """Keeps the last `limit` bytes. The last `matched` bytes equal those `period` earlier."""

    __slots__ = ("data", "limit", "matched", "period")

    def __init__(self, limit: int) -> None:
        self.data = bytearray()
        self.limit = limit
        self.period = self.matched = 0

    def extend(self, piece: bytes, reach: int) -> bool:
        """Add a piece, and say whether it carries on the period that the tail already had."""
        data = self.data
        data += piece
        if len(data) > self.limit:
            del data[: self.limit // 16]
        if self.period and data.endswith(piece, 0, -self.period):
            self.matched += len(piece)
            return True
        self.period = self.matched = 0
        twin = data.rfind(data[-PROBE:], -reach, -1)
        if twin >= 0 and data:
            self._choose_period(len(data) - PROBE - twin, reach)
        return False

    def _choose_period(self, period: int, reach: int) -> None:
        """A lap may repeat parts of itself, so a farther twin wins if it matches twice as far back."""
        data = self.data
        while True:
            self.period, self.matched = period, self._match_length(period)
            probe = self.matched * 2
            twin = data.rfind(data[-probe:], -reach - probe, -1)
            if twin < 0:
                return
            period = len(data) - probe - twin

    def _match_length(self, period: int) -> int:
        data, matched, size = self.data, 0, 256
        while (size := min(size, len(data) - period - matched)) > 0:
            end = len(data) - matched
            late, early = data[end - size : end], data[end - size - period : end - period]
            if differ := int.from_bytes(late) ^ int.from_bytes(early):
                return matched + ((differ & -differ).bit_length() - 1) // 8
            matched += size
            size *= 2
        return matched
