"""The reader for a whole request that was sent as a stream. The client gets nothing from it."""

from gate.dialects.base import Reply
from gate.recovery.reader import CHARS_PER_TOKEN, Context, Reader
from gate.recovery.watch import Watch

MAX_BATCH_BYTES = 48 << 10


class Gather(Reader):
    sure_bytes = 0

    def __init__(self, context: Context, watch: Watch, reply: Reply) -> None:
        super().__init__(context, watch, reply)
        self.reply = reply
        self.saw_done = False

    def feed(self, data: bytes) -> bytes:
        if batch := self._frame(data):
            chars, events = self.watch.total_chars, self.events
            self._assemble(batch)
            self.saw_done = batch[-24:].rstrip().endswith(b"[DONE]")
            # The first token comes alone even where later events hold many, so it tells nothing of the rest.
            if events and self.events > events and not self.reading.finish:
                chars = max(self.watch.total_chars - chars, (self.events - events) * CHARS_PER_TOKEN)
                self.batch_bytes = min(MAX_BATCH_BYTES, len(batch) * self.watch.unhurried_chars // chars)
        self.stopped = bool(self.trouble or self.reading.error or self.has_looped)
        return b""

    def close(self) -> bytes:
        # Some servers end their last event with the connection, not with a blank line.
        if not self.stopped and self._framer.pending.endswith((b"}", b"}\n", b"[DONE]", b"[DONE]\n")):
            self.feed(b"\n\n")
        return b""

    @property
    def healthy_chars(self) -> tuple[int, int]:
        """Ranks attempts that looped: first by what they have of an answer, then by their reasoning."""
        loop = self.watch.loop
        chars = self.watch.chars | ({loop.channel: loop.onset} if loop else {})
        return chars.get("answer", 0) + chars.get("tool", 0), chars.get("reasoning", 0)

    def _assemble(self, batch: bytes) -> None:
        chars, kept = self.watch.total_chars, 0
        for event, size in self._parse(batch):
            kept += size
            try:
                self.reply.add(event)
            except Exception as error:
                self._fault(error)
        # Parsed logprobs take several times their size on the wire; of other events only text is kept.
        self._keep(4 * kept if self._wants_token_lists else 2 * (self.watch.total_chars - chars))
