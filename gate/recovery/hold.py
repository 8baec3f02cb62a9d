"""The events of a stream that wait while their text repeats."""

from gate.dialects.base import Piece
from gate.recovery.reader import Context

MAX_HELD_BYTES = 4 << 20


class Hold:
    def __init__(self, context: Context, seconds: float) -> None:
        self.release_at: float | None = None
        self._context = context
        self._seconds = seconds
        self._events: list[tuple[bytes, list[Piece]]] = []
        self._size = 0

    def add(self, raw: bytes, pieces: list[Piece]) -> bool:
        """False if the event cannot wait."""
        if not self._seconds or self._size > MAX_HELD_BYTES or not self._context.lease.keep(len(raw)):
            return False
        if not self._events:
            self.release_at = self._context.clock() + self._seconds
        self._events.append((raw, pieces))
        self._size += len(raw)
        return True

    def take(self) -> list[tuple[bytes, list[Piece]]]:
        self._context.lease.keep(-self._size)
        events, self._events, self._size, self.release_at = self._events, [], 0, None
        return events
