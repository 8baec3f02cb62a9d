"""The reader for a stream in enforce mode: it passes events on, and holds them while their text repeats.

Most events are not even parsed before they go out. The detector says how many more characters cannot
change its mind, and an event holds no more text than its size less that of its envelope. Events
within that room are *skimmed*: sent at once, and read later in one batch.
"""

from gate.dialects import sse
from gate.dialects.base import Json, Piece, Reply, Usage
from gate.recovery.reader import Context, Reader
from gate.recovery.watch import Watch

MAX_HELD_BYTES = 4 << 20
"""Past this, as when its time runs out, a hold is released."""


class Guard(Reader):
    def __init__(self, context: Context, watch: Watch, sent: Reply, hold_seconds: float) -> None:
        super().__init__(context, watch)
        self.sent = sent
        self.sent_channels: set[str] = set()
        """Those of which this attempt has given the client more than white space."""
        self.is_continuation = False
        self.failed = False
        """A retry went wrong in a way that the client has not been shown."""
        self._hold_seconds = hold_seconds
        self._edits = bool(sent.added or sent.mark)
        self._held: list[tuple[bytes, list[Piece]]] = []
        self._held_bytes = 0
        self._skimmed: list[bytes] = []
        self._room = 0
        self._envelope = 0
        self._sent_events = 0
        self._sent_reasoning_events = 0

    def feed(self, data: bytes) -> bytes:
        most_text = len(data) - self._envelope
        if 0 < most_text < self._room and data.endswith(b"\n\n"):
            self._room -= most_text
            self._skimmed.append(data)
            return data
        return self._look(data)

    def _look(self, data: bytes) -> bytes:
        self._catch_up()
        out: list[bytes] = []
        for raw in sse.split(self._frame(data)):
            out += self._pass(raw)
            if self.stopped:
                break
        if len(self._framer.pending) > self._pending_bytes:  # no room for the rest of this event
            out += [self.release(), self._framer.flush()]
        can_skim = not (self._edits or self._held or self._framer.pending or self.reading.finish)
        self._room = self.watch.headroom if can_skim and self._envelope else 0
        return b"".join(out)

    def _pass(self, raw: bytes) -> list[bytes]:
        """What goes to the client now that this event has come."""
        chars, was_open = self.watch.total_chars, not self.reading.finish
        event = self._read(raw)
        if event is None and raw.startswith(b":"):
            return [raw]
        self._envelope = len(raw) - new if (new := self.watch.total_chars - chars) else 0
        if was_open:
            self.failed = bool(self.sent.mark) and self._has_failed(
                is_done=event is None and b"[DONE]" in raw
            )
            self.stopped = self.failed or (bool(self.watch.loop) and not self.trouble and self._may_cut)
        if self.stopped:
            return []
        if (
            self.watch.repeating
            and event
            and not (self.reading.finish or self.reading.error)
            and self._hold(raw)
        ):
            return []
        return [self.release() if self._held else b"", self._send(raw, event, self._taken)]

    @property
    def _may_cut(self) -> bool:
        return self.reading.capped or not self.reading.finish

    def _has_failed(self, *, is_done: bool) -> bool:
        reading = self.reading
        # A model that thinks again has started over, and would send its answer a second time.
        started_over = self.is_continuation and "reasoning" in self.watch.chars
        relapsed = reading.capped and self.watch.repeating
        return bool(reading.error) or reading.aborted or is_done or started_over or relapsed

    def _hold(self, raw: bytes) -> bool:
        if (
            not self._hold_seconds
            or self._held_bytes > MAX_HELD_BYTES
            or not self.context.lease.keep(len(raw))
        ):
            return False
        if not self._held:
            self.release_at = self.context.clock() + self._hold_seconds
        self._held.append((raw, self._taken))
        self._held_bytes += len(raw)
        return True

    def release(self) -> bytes:
        return b"".join([self._send(raw, sse.parse(raw), text) for raw, text in self._take_held()])

    def _take_held(self) -> list[tuple[bytes, list[Piece]]]:
        self.context.lease.keep(-self._held_bytes)
        held, self._held, self._held_bytes, self.release_at = self._held, [], 0, None
        return held

    def close(self) -> bytes:
        self._catch_up()
        if self.stopped or (self.sent.mark and not self.reading.finish):
            self._take_held()
            return b""
        return self.release() + self._framer.flush()

    def _send(self, raw: bytes, event: Json | None, text: list[Piece]) -> bytes:
        if event is None:
            return raw
        try:
            if self._edits:
                if (event := self.sent.edit(event)) is None:
                    return b""
                raw = self.context.dialect.encode(event)
            self._note_sent(event, text, 1)
        except Exception as error:
            self._fault(error)
        return raw

    def _catch_up(self) -> None:
        if self._skimmed:
            batch, self._skimmed, seen = b"".join(self._skimmed), [], self.events
            for event, _ in self._parse(batch):
                try:
                    self._note_sent(event, self._taken, self.events - seen)
                except Exception as error:
                    self._fault(error)
                seen = self.events

    def _note_sent(self, event: Json, pieces: list[Piece], count: int) -> None:
        self.sent.add(event)
        self._sent_events += count if pieces else 0
        for _, channel, text in pieces:
            self._sent_reasoning_events += count if channel == "reasoning" else 0
            if not text.isspace():
                self.sent_channels.add(channel)
            if not self.context.lease.keep(2 * len(text)):
                self._give_up("too_large")

    @property
    def delivered(self) -> Usage:
        """The tokens of this attempt that the client has."""
        per_event = self.tokens / max(1, self.events)
        return Usage(0, round(self._sent_events * per_event), round(self._sent_reasoning_events * per_event))
