"""The recent end of a text, as UTF-8, and the period with which it repeats."""

PROBE = 44
"""Bytes that must match an earlier place for that distance to be tried as a period."""

_FAR = 2000
"""From this reach on, a look also asks whether a period in hand is only part of a longer lap."""

_CONTINUATION = bytes(range(0x80, 0xC0))


def reach_of(look: int) -> int:
    """How many bytes back to search at the given look.

    Every look covers a lap of 200 characters in any script. One look in 2**n goes 2**n times further,
    so a lap of any length is found before its second round is over, at a small constant mean cost.
    """
    return 800 + 192 * (look & -look)


class Tail:
    """Keeps up to `limit` bytes. If `period` is set, the last `matched` bytes equal those that far back."""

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
            return reach < _FAR or not self._found_outer_loop(reach)
        self.period = self.matched = 0
        if reach and data and (twin := data.rfind(data[-PROBE:], -reach, -1)) >= 0:
            self.period, self.matched = self._best_period(len(data) - PROBE - twin, reach)
        return False

    def chars_in(self, size: int) -> int:
        """How many characters begin in the last `size` bytes."""
        return len(self.data[-size:].translate(None, _CONTINUATION))

    def text(self, size: int) -> str:
        """The whole characters in the last `size` bytes."""
        return self.data[-size:].decode(errors="ignore")

    def _found_outer_loop(self, reach: int) -> bool:
        """Without this, a long lap would hide wherever the far looks all fall into its inner repeats."""
        period, matched = self._best_period(self.period, reach)
        if period == self.period or matched < period:
            return False
        self.period, self.matched = period, matched
        return True

    def _best_period(self, period: int, reach: int) -> tuple[int, int]:
        """A lap may repeat parts of itself, so a farther twin wins if it matches a quarter further back."""
        data = self.data
        while True:
            matched = self._match_length(period)
            probe = matched + matched // 4 + 1
            twin = data.rfind(data[-probe:], -reach - probe, -1)
            if twin < 0:
                return period, matched
            period = len(data) - probe - twin

    def _match_length(self, period: int) -> int:
        data, matched, size = self.data, 0, 256
        while (size := min(size, len(data) - period - matched)) > 0:
            end = len(data) - matched
            late, early = data[end - size : end], data[end - size - period : end - period]
            if differ := int.from_bytes(late) ^ int.from_bytes(early):
                return matched + ((differ & -differ).bit_length() - 1) // 8
            matched += size
            size = min(2 * size, 4096)  # each step makes five copies of this size
        return matched
