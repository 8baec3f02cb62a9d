"""The reader for a stream in enforce mode: it passes events on, and holds them while their text repeats.

Most events are not even parsed before they go out. The detector says how many more characters cannot
change its mind. Text events of a known shape that fit in that room are *skimmed*: sent at once, and
read later as one.
"""

from gate.dialects import shapes, sse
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
        self._hold_seconds = hold_seconds
        self._edits = bool(sent.added or sent.mark)
        self._held: list[tuple[bytes, list[Piece]]] = []
        self._held_bytes = 0
        self._room = 0
        self._skimmed: list[bytes] = []
        self._last_skimmed: shapes.Match | None = None
        self._edited: tuple[bytes, bytes] | None = None
        """The envelope that editing gives to events of the known shape."""
        self._sent_events = 0
        self._sent_reasoning_events = 0

    def feed(self, data: bytes) -> bytes:
        return self._skim(data) or self._look(data)

    def _skim(self, raw: bytes) -> bytes | None:
        found = self._shape.match(raw)
        if not found or not 0 < len(text := found[1]) < self._room or found.end() < len(raw):
            return None
        self._room -= len(text)
        self._skimmed.append(text)
        self._last_skimmed = found
        return text.join(self._edited) if self._edited else raw

    def _look(self, data: bytes) -> bytes:
        out = []
        for raw in sse.split(self._frame(data)):
            out.append(self._skim(raw) or self._pass(raw))
            if self.stopped:
                break
        if self._framer.pending:
            self._room = 0  # the next read starts inside an event
        if len(self._framer.pending) > self._pending_bytes:  # no memory for the rest of this event
            out += [self.release(), self._framer.flush()]
        return b"".join(out)

    def _pass(self, raw: bytes) -> bytes:
        """What goes to the client now that this event has come."""
        self._catch_up()
        self._room, reading = 0, self.reading
        was_open = not reading.finish
        event = self._read(raw)
        if event is None and raw.startswith(b":"):
            return raw
        self.stopped = was_open and (
            self._has_looped or self._retry_failed(event is None and b"[DONE]" in raw)
        )
        if self.stopped:
            return b""
        if self.watch.repeating and event and not (reading.finish or reading.error) and self._hold(raw):
            return b""
        released = self.release() if self._held else b""
        out = self._send(raw, event, self._taken)
        self._allow_skimming(raw, out)
        return released + out

    def _allow_skimming(self, raw: bytes, out: bytes) -> None:
        before = self._shape.match
        if self._learn(raw):
            if self._edits and (self._edited is None or self._shape.match != before):
                self._edited = shapes.envelope(out)
            if self._edited or not self._edits:
                self._room = self.watch.headroom

    @property
    def _has_looped(self) -> bool:
        """Unless the model got out by itself in this very event."""
        return bool(self.watch.loop) and not self.trouble and (self.reading.capped or not self.reading.finish)

    def _retry_failed(self, is_done: bool) -> bool:
        if not self.sent.mark:
            return False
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

    def _catch_up(self) -> None:
        if self._skimmed and self._last_skimmed:
            raw, count = shapes.joined(self._last_skimmed, self._skimmed), len(self._skimmed)
            self._skimmed = []
            self._shape.proved_useful()
            event = self._read(raw, count)
            self._send(raw, event, self._taken, count)

    def _send(self, raw: bytes, event: Json | None, pieces: list[Piece], count: int = 1) -> bytes:
        """Edit an event for the client, and note that the client has it."""
        if event is None:
            return raw
        try:
            if self._edits:
                if (event := self.sent.edit(event)) is None:
                    return b""
                raw = self.context.dialect.encode(event)
            self.sent.add(event)
        except Exception as error:
            self._fault(error)
        self._sent_events += count if pieces else 0
        for _, channel, text in pieces:
            self._sent_reasoning_events += count if channel == "reasoning" else 0
            if not text.isspace():
                self.sent_channels.add(channel)
            if not self.context.lease.keep(2 * len(text)):
                self._give_up("too_large")
        return raw

    @property
    def delivered(self) -> Usage:
        """The tokens of this attempt that the client has."""
        per_event = self.tokens / max(1, self.events)
        return Usage(0, round(self._sent_events * per_event), round(self._sent_reasoning_events * per_event))
