"""What the three readers share: turning an attempt's bytes into events, text and token counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gate.dialects import Dialect, Reading, sse
from gate.dialects.base import Json, Piece, Reply
from gate.dialects.call import Call
from gate.dialects.shapes import Shape
from gate.recovery.budget import Lease
from gate.recovery.watch import Watch
from gate.telemetry import log

CHARS_PER_TOKEN = 4
"""For estimates, where the engine has reported no count."""
_MAX_CHARS_PER_SINGLE_TOKEN = 12


@dataclass(frozen=True, slots=True)
class Context:
    """What stays the same through all attempts of a generation."""

    dialect: Dialect
    call: Call
    lease: Lease
    clock: Callable[[], float]
    """Seconds since the request arrived."""


class Passage:
    """Takes one reply's bytes and returns those for the client. This one lets all through, unread."""

    sure_bytes = 1 << 30
    """`feed` returns whole events of fewer bytes as they are, so they may go to the client first."""
    stopped = False
    """Whether the engine's socket should now be closed."""
    batch_bytes = 0
    """How much the kernel may gather before this reader needs to see it."""

    def is_sure(self, data: bytes) -> bool:
        return len(data) < self.sure_bytes and data.endswith(b"\n\n")

    def feed(self, data: bytes) -> bytes:
        return data

    @property
    def release_at(self) -> float | None:
        """When `release` is due, by the context's clock."""
        return None

    def release(self) -> bytes:
        """Give up what is being held back."""
        return b""


class Reader(Passage):
    """A passage for a generation's reply. It raises nothing."""

    def __init__(self, context: Context, watch: Watch, reply: Reply | None = None) -> None:
        """`reply` is for a reader whose events make up what the client gets."""
        self.context = context
        self.watch = watch
        self.reading = Reading()
        self.trouble: str | None = None
        """Why some of the reply could not be followed."""
        self.events = 0
        """Those that carried output. Most carry one token."""
        self._taken: list[Piece] = []
        """The text of the event that was read last."""
        self._framer = sse.Framer()
        self._pending_bytes = 0
        self._shape = Shape()
        self._wants_token_lists = (
            context.call.uses("logprobs", "top_logprobs", "include", "return_token_ids")
            or context.call.number("logprobs") == 0  # on completions: those of the chosen tokens alone
        )
        wants_ids = context.call.uses("return_token_ids")
        self._awaits_prompt_ids = wants_ids or bool(reply and "return_token_ids" in reply.added)
        self._passes_prompt_ids = wants_ids and reply is not None
        self._first_output_at: float | None = None
        self._estimate_at_alarm = 0

    def close(self) -> bytes:
        """No more will come; return what is left for the client."""
        return b""

    def analyse(self) -> Iterator[None]:
        """Work that was put off until the client had its reply, in steps of about a millisecond."""
        return iter(())

    @property
    def has_looped(self) -> bool:
        """Unless the model got out, or the client's own detection stopped it, as the loop was seen."""
        reading = self.reading
        is_over = reading.finish and (not reading.capped or reading.finish == "repetition")
        return bool(self.watch.loop and not self.trouble and not is_over)

    @property
    def has_relapsed(self) -> bool:
        """Whether it met its token limit in a repetition, before the verdict."""
        return self.reading.capped and self.watch.repeating

    @property
    def has_failed(self) -> bool:
        """Some engines report an abort as an ordinary end, with no output."""
        reading = self.reading
        is_empty = reading.finish and not (self.events or self.watch.is_primed)
        return bool(reading.error or reading.aborted or is_empty)

    @property
    def is_counted(self) -> bool:
        return isinstance(self.reading.output_tokens, int)

    @property
    def tokens(self) -> int:
        """Generated so far: the engine's count, or else an estimate."""
        return (self.reading.output_tokens or 0) if self.is_counted else self._estimate()

    def _estimate(self) -> int:
        chars = self.watch.total_chars
        if chars <= self.events * _MAX_CHARS_PER_SINGLE_TOKEN:
            return self.events
        return -(-chars // CHARS_PER_TOKEN)

    def settle(self) -> None:
        """Correct the loop's place by the engine's final count."""
        if (loop := self.watch.loop) and self._estimate_at_alarm:
            scale = self.tokens / max(1, self._estimate())
            loop.tokens, loop.onset_tokens = round(loop.tokens * scale), round(loop.onset_tokens * scale)

    def _frame(self, data: bytes) -> bytes:
        if self._awaits_prompt_ids:
            without_ids = self.watch.prompt_ids.take_from(data, self.context.lease.keep_if_spare)
            self._awaits_prompt_ids = not self.watch.prompt_ids.is_complete
            data = data if self._passes_prompt_ids else without_ids
        batch = self._framer.feed(data)
        if (growth := len(self._framer.pending) - self._pending_bytes) and self._keep(growth):
            self._pending_bytes += growth
        return batch

    def _keep(self, size: int) -> bool:
        """Account for `size` more bytes of memory, or else stop following the reply."""
        if not (fits := self.context.lease.keep(size)):
            self._give_up("too_large")
        return fits

    def _parse(self, batch: bytes) -> Iterator[tuple[Json, int]]:
        """Read a batch. Yield each event with its size, once the watch has seen it."""
        for raw, count in self._shape.runs(batch):
            if (event := self._read(raw, count)) is not None:
                if count == 1:  # a run has the known shape already
                    self._learn(raw)
                yield event, len(raw)

    def _learn(self, raw: bytes) -> bool:
        """Whether the event that was just read is mere text, whose shape is now the known one."""
        is_mere_text = len(self._taken) == 1 and not self.reading.finish and not self._wants_token_lists
        try:
            return is_mere_text and self._shape.learn(raw)
        except Exception as error:
            self._fault(error)
            return False

    def _read(self, raw: bytes, count: int = 1) -> Json | None:
        """Parse an event that stands for `count` of the engine's, and show the watch its text."""
        self._taken = []
        try:
            event = sse.parse(raw)
        except ValueError:
            self._give_up("unreadable")
            return None
        if event is None:
            return None
        try:
            self.context.dialect.read(event, self.reading)
            self._take_output(count)
        except Exception as error:
            self._fault(error)
        return event

    def _take_output(self, count: int) -> None:
        reading, watch = self.reading, self.watch
        if not (reading.pieces or reading.hidden_ids):
            return
        self.events += count
        if self._first_output_at is None:
            self._first_output_at = self.context.clock()
        had_loop = watch.loop
        for choice, channel, text in reading.pieces:
            if not isinstance(text, str):
                raise TypeError("an event's text is not a string")
            watch.feed(choice, channel, text)
        self._taken, reading.pieces = reading.pieces, []
        if reading.hidden_ids:
            watch.feed_hidden(reading.hidden_ids)
            reading.hidden_ids = []
        if watch.loop and not had_loop:
            self._estimate_at_alarm = 0 if self.is_counted else self._estimate()
            self._place_loop(self._first_output_at, self.context.clock())

    def _place_loop(self, began: float, now: float) -> None:
        """Turn the loop's place in characters into tokens and seconds, taking the pace as even."""
        loop, total = self.watch.loop, max(1, self.watch.total_chars)
        assert loop
        caught = self.watch.alarm_chars / total
        onset = max(0, self.watch.alarm_chars - (loop.at - loop.onset)) / total
        loop.tokens, loop.onset_tokens = round(self.tokens * caught), round(self.tokens * onset)
        loop.seconds, loop.onset_seconds = (round(began + (now - began) * at, 3) for at in (caught, onset))

    def _fault(self, error: Exception) -> None:
        log.fault("reply", error)
        self._give_up("fault")

    def _give_up(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble
        self.reading.pieces.clear()
        self.watch.go_blind()
