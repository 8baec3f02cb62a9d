"""The reader for a stream in enforce mode: it passes events on, and holds them while their text repeats.

Most events are not even parsed before they go out. The detector says how many more characters cannot
change its mind. Text events of a known shape that fit in that room are *skimmed*: sent at once, and
read later as one. An event that is too short to overfill the room is *sure*: it goes out even before that.
"""

from gate.dialects import shapes, sse
from gate.dialects.base import Json, Piece, Reply, Usage
from gate.recovery.hold import Hold
from gate.recovery.reader import Context, Reader
from gate.recovery.watch import Watch

_PRIMER_CHARS = 400
_OPENING_CHARS = 24
_FIRST_SURE_BYTES = 1024
"""The opening events and the first token."""


class Guard(Reader):
    def __init__(self, context: Context, watch: Watch, sent: Reply, hold_seconds: float) -> None:
        super().__init__(context, watch, sent)
        self.sent = sent
        self.sent_channels: set[str] = set()
        """Those of which this attempt has given the client more than white space."""
        self._edits = bool(sent.added or sent.mark)
        self._hold = Hold(context, hold_seconds)
        self._opening = ""
        """In a continuation, the start of the delivered answer, until the new text differs from it."""
        self._new_text = ""
        self._room = 0
        self.sure_bytes = 0 if self._edits else _FIRST_SURE_BYTES
        self._skimmed: list[bytes] = []
        self._last_skimmed: shapes.Match | None = None
        self._edited: tuple[bytes, bytes] | None = None
        """The envelope that editing gives to events of the known shape."""
        self._sent_events = 0
        self._sent_reasoning_events = 0

    def continue_from(self, answer: str, period: int) -> None:
        """This attempt goes on from an answer that looped with laps of this length."""
        self.watch.prime(answer[-(2 * period + _PRIMER_CHARS) :])
        opening = answer.lstrip()[:_OPENING_CHARS]
        self._opening = opening if answer.count(opening) == 1 else ""

    @property
    def release_at(self) -> float | None:
        return self._hold.release_at

    def feed(self, data: bytes) -> bytes:
        return self._skim(data) or self._look(data)

    def _skim(self, raw: bytes) -> bytes | None:
        found = self._shape.match(raw)
        if not found or not 0 < len(text := found[1]) < self._room or found.end() < len(raw):
            return None
        self._room -= len(text)
        self.sure_bytes -= len(text)
        self._skimmed.append(text)
        self._last_skimmed = found
        return text.join(self._edited) if self._edited else raw

    def _look(self, data: bytes) -> bytes:
        out, is_sure = [], self.is_sure(data)
        for raw in sse.split(self._frame(data)):
            out.append(self._skim(raw) or self._pass(raw, is_sure=is_sure))
            if self.stopped and not is_sure:
                break
        if self._framer.pending:
            self._room = self.sure_bytes = 0  # the next read starts inside an event
        if len(self._framer.pending) > self._pending_bytes:  # no memory for the rest of this event
            out += [self.release(), self._framer.flush()]
        return b"".join(out)

    def _pass(self, raw: bytes, *, is_sure: bool) -> bytes:
        """What goes to the client now that this event has come."""
        self._catch_up()
        self._room, reading = 0, self.reading
        was_open = not reading.finish
        event = self._read(raw)
        if self.events:
            self.sure_bytes = 0
        if event is None and raw.startswith(b":"):
            return raw
        is_done = event is None and b"[DONE]" in raw
        retry_failed = self.sent.mark and (
            is_done or self.has_failed or self.has_relapsed or self._starts_over()
        )
        is_open = not reading.finish if is_sure else was_open
        self.stopped = is_open and bool(self.has_looped or retry_failed)
        if self.stopped and not is_sure:
            return b""
        may_wait = event and not (is_sure or reading.finish or reading.error)
        if may_wait and (self.watch.repeating or self._opening) and self._hold.add(raw, self._taken):
            return b""
        released = self.release() if self._hold.release_at is not None else b""
        out = self._send(raw, event, self._taken)
        if not (is_sure and self.watch.repeating):
            self._allow_skimming(raw, out)
        return released + out

    def _allow_skimming(self, raw: bytes, out: bytes) -> None:
        before = self._shape.match
        if self._learn(raw):
            if self._edits and (self._edited is None or self._shape.match != before):
                self._edited = shapes.envelope(out)
            if self._edited or not self._edits:
                self._room = self.watch.headroom
            if not self._edits and (found := self._shape.match(raw)):
                self.sure_bytes = len(raw) - len(found[1]) + self._room

    def _starts_over(self) -> bool:
        """Whether a continuation thinks again or repeats the answer's start: it would all be sent twice."""
        if self._opening:
            self._new_text = (self._new_text + "".join(text for *_, text in self._taken)).lstrip()
            if self._new_text.startswith(self._opening):
                return True
            self._opening = self._opening if self._opening.startswith(self._new_text) else ""
        return self.watch.is_primed and "reasoning" in self.watch.chars

    def release(self) -> bytes:
        return b"".join([self._send(raw, sse.parse(raw), text) for raw, text in self._hold.take()])

    def close(self) -> bytes:
        self._catch_up()
        if self.stopped or (self.sent.mark and not self.reading.finish):
            self._hold.take()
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
            if self._edits or self.trouble != "too_large":
                self.sent.add(event)
        except Exception as error:
            self._fault(error)
        self._sent_events += count if pieces else 0
        for _, channel, text in pieces:
            self._sent_reasoning_events += count if channel == "reasoning" else 0
            if not text.isspace():
                self.sent_channels.add(channel)
            self._keep(2 * len(text))
        return raw

    @property
    def delivered(self) -> Usage:
        """The tokens of this attempt that the client has."""
        per_event = self.tokens / max(1, self.events)
        return Usage(0, round(self._sent_events * per_event), round(self._sent_reasoning_events * per_event))
