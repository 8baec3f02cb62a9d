"""The state machine of one generation, for every API.

start() -> Send -> opened(...) -> a Reader, fed until it stops or the reply ends -> closed(...)
             ^                                                                        |
             +----------------------- Send, or else Respond or Finish <---------------+
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import orjson

from gate.dialects import sse
from gate.dialects.base import Json, Reply, Trim, UnfaithfulError, Usage
from gate.dialects.call import Parts
from gate.recovery import accounts, ladder
from gate.recovery.gather import Gather
from gate.recovery.guard import Guard
from gate.recovery.plan import Plan
from gate.recovery.reader import Context, Reader
from gate.recovery.relay import BlindRelay, StreamRelay, WholeRelay
from gate.recovery.watch import Watch
from gate.telemetry import log
from gate.telemetry.record import Attempt, Ending, Record

_REFUSALS_OF_A_FIELD = (400, 422)
_PRIMER_CHARS = 400
_CHANNELS = ("reasoning", "answer", "tool")


@dataclass(frozen=True, slots=True)
class Send:
    """Send this body to the engine."""

    body: Parts
    is_read: bool = False
    """The gate must understand the reply, so it may not be compressed."""
    gathered_kind: tuple[str, ...] = ()
    """Set if nobody waits for the reply's single events. Replies of a kind have about as many."""
    to_client: bytes = b""
    """Goes to the client first: it closes what the last attempt left open."""


@dataclass(frozen=True, slots=True)
class Respond:
    """Give the client this JSON."""

    status: int
    body: bytes


@dataclass(frozen=True, slots=True)
class Finish:
    """End the reply that is being relayed, after these bytes."""

    tail: bytes = b""
    is_broken: bool = False
    """It must not look complete."""


Command = Send | Respond | Finish


class Generation:
    def __init__(self, context: Context, plan: Plan, record: Record) -> None:
        self.record = record
        self.readers: list[tuple[Attempt, Reader]] = []
        self._context = context
        self._dialect, self._call = context.dialect, context.call
        self._policy = plan.policy
        self._enforces = plan.mode == "enforce"
        self._reader: Reader | None = None
        self._added: Json = {}
        self._retry_changes: Json = {}
        self._first: Reply | None = None
        """The first attempt of a whole reply; all that the client has of a stream."""
        self._best: Gather | None = None
        self._sent_channels: set[str] = set()
        self._primer = ""
        self._is_refused = False

    def start(self) -> Send:
        self.record.attempts.append(Attempt("first", self._context.clock()))
        if self._enforces:
            try:
                may_be_cut = self._is_last or not self._dialect.can_continue(self._call)
                self._added = self._dialect.additions(self._call, may_be_cut=may_be_cut)
                return self._send(self._added)
            except Exception as error:
                log.fault("request", error)
                self._enforces, self._added, self.record.reason = False, {}, "fault"
        return Send([self._call.body])

    def opened(self, status: int, content_type: str, *, is_compressed: bool) -> Reader | None:
        """The engine's reply has begun. None means that it is of no use: go on to `closed`."""
        is_stream = status == 200 and content_type == "text/event-stream"
        is_replay = self._attempt.kind == "replay"
        if self._enforces and is_stream and not is_compressed and not is_replay:
            self._reader = self._guard() if self._call.stream else self._gather()
        elif self._has_looped and not (is_replay and status == 200):
            return None
        elif self._added and not is_replay and (is_stream or status in _REFUSALS_OF_A_FIELD):
            self._is_refused = True
            return None
        else:
            self._reader = self._relay(status, is_stream=is_stream, is_compressed=is_compressed)
        self.record.status = status
        self.readers.append((self._attempt, self._reader))
        return self._reader

    def closed(self, *, is_broken: bool) -> Command:
        """The attempt is over: its reply ended, broke, was stopped by its reader or never came."""
        try:
            return self._next(is_broken=is_broken)
        except Exception as error:
            log.fault("reply", error)
            self._attempt.ended = "error"
            return Finish(is_broken=True) if self._call.stream and self._first else self._send_unguarded()

    def _next(self, *, is_broken: bool) -> Command:
        reader, self._reader = self._reader, None
        tail = reader.close() if reader else b""
        self._end_attempt(reader, "error" if is_broken or not reader else "finished")
        if isinstance(reader, Gather):
            return self._after_gather(reader)
        if isinstance(reader, Guard):
            return self._after_guard(reader, tail, is_broken=is_broken)
        if reader:
            return Finish(is_broken=is_broken)
        if self._has_looped:
            return self._cut()
        return self._replay() if self._is_refused else self._bad_gateway("the engine cannot be reached")

    @property
    def mark(self) -> Json | None:
        """What to tell the client about a request that looped."""
        if not self._has_looped:
            return None
        outcome = "cut" if self.record.ended == "cut" else "recovered"
        return {"outcome": outcome, "attempts": len(self.record.attempts)}

    def settle(self) -> Iterator[None]:
        """Complete the record, in short steps. The client has its reply or has gone."""
        if self._reader:
            self._reader.close()
        if self._attempt.ended == "abandoned":
            self._end_attempt(self._reader, "abandoned")
        yield from accounts.settle(self.record, self.readers, self._first)

    # Readers

    def _watch(self, final_channels: tuple[str, ...] = ()) -> Watch:
        return Watch(
            self._policy.detect,
            partial(self._dialect.messages, self._call),
            final_channels=_CHANNELS if self._enforces and self._is_last else final_channels,
            keep_scoring=not self._enforces,
            keep_text=bool(self._policy.samples.folder),
        )

    def _relay(self, status: int, *, is_stream: bool, is_compressed: bool) -> Reader:
        context, watch = self._context, self._watch()
        if status != 200 or is_compressed or not self.record.watched:
            return BlindRelay(context, watch, "compressed" if is_compressed else "unwatched")
        return StreamRelay(context, watch) if is_stream else WholeRelay(context, watch, self._attempt.started)

    def _gather(self) -> Gather:
        reply = self._dialect.reply(self._call, self._added)
        self._first = self._first or reply
        return Gather(self._context, self._watch(), reply)

    def _guard(self) -> Guard:
        self._first = self._first or self._dialect.reply(self._call, self._added)
        self._first.added, self._first.mark = self._added, self.mark
        watch = self._watch(("tool",) if self._dialect.can_continue(self._call) else ("tool", "answer"))
        guard = Guard(self._context, watch, self._first, self._policy.hold_seconds)
        if self._attempt.kind == "continue":
            guard.is_continuation = True
            watch.prime(self._primer)
        return guard

    # After an attempt

    def _after_gather(self, reader: Gather) -> Command:
        reading, watch = reader.reading, reader.watch
        if reader.trouble:
            return self._replay()
        if watch.loop and not reader.is_over:
            self._attempt.ended = "cut"
            self._best = max(filter(None, (reader, self._best)), key=_healthy_chars)
            return self._retry() or self._cut()
        if self._has_looped and reading.capped and watch.repeating:
            return self._retry() or self._cut()  # it looped again, and met the limit before the verdict
        if self._has_looped and (reading.error or reading.aborted or not reading.finish):
            return self._cut()
        return self._assembled(reader)

    def _assembled(self, reader: Gather) -> Command:
        reading = reader.reading
        if reading.error:
            return self._respond(*reading.error)
        if not reading.finish:
            if reader.saw_done or self._dialect.errors_break_streams:
                return self._replay()
            return self._bad_gateway("the engine's reply broke off")
        assert self._first
        try:
            return self._respond(200, reader.reply.whole(self._first, self._usage(reader)))
        except Exception as error:
            if not isinstance(error, UnfaithfulError):
                log.fault("reply", error)
            return self._replay()

    def _after_guard(self, reader: Guard, tail: bytes, *, is_broken: bool) -> Command:
        sent = reader.sent
        if not reader.stopped and (reader.reading.finish or not self._has_looped):
            return Finish(tail, is_broken)
        delivered = reader.delivered
        self._sent_channels |= reader.sent_channels
        sent.carried = Usage(
            sent.carried.input,
            sent.carried.output + delivered.output,
            sent.carried.reasoning + delivered.reasoning,
        )
        if reader.watch.loop:
            self._attempt.ended = "cut"
        elif not reader.reading.capped:
            self._attempt.ended = "error"
        if not reader.watch.loop or "tool" in self._sent_channels:
            return self._cut()
        if "answer" in self._sent_channels:
            return self._continue(sent, reader) or self._cut()
        return self._retry() or self._cut()

    def _continue(self, sent: Reply, reader: Guard) -> Send | None:
        if not self._dialect.can_continue(self._call):
            return None
        answer, changes = sent.continuation()
        if limit := self._dialect.max_tokens(self._call):
            if limit <= sent.carried.output:
                return None
            limits = filter(self._call.uses, self._dialect.limit_fields)
            changes |= dict.fromkeys(limits, limit - sent.carried.output)
        assert reader.watch.loop
        self._primer = answer[-(2 * reader.watch.loop.period + _PRIMER_CHARS) :]
        if send := self._retry(changes):
            sent.carried = replace(sent.carried, input=sent.carried.input + reader.delivered.output)
        return send

    def _retry(self, continuation: Json | None = None) -> Send | None:
        retry, now = self._policy.retry, self._context.clock()
        if self._is_last or now > retry.budget_seconds:
            return None
        if not self._context.lease.take_retry_slot(retry.max_concurrent):
            self.record.reason = "max_concurrent"
            return None
        assert self._first
        number = len(self.record.attempts)
        sampling = ladder.sampling(self._dialect, self._call, retry, number)
        self.record.attempts.append(
            Attempt("continue" if continuation else "restart", now, sampling=sampling)
        )
        self._retry_changes = sampling | self._dialect.retry_ids(self._call, self._first, number)
        self._added = self._dialect.additions(self._call, may_be_cut=True)
        send = self._send(self._added | self._retry_changes | (continuation or {}))
        return replace(send, to_client=self._encode(self._first.interrupt())) if self._call.stream else send

    def _replay(self) -> Command:
        """Let the engine answer the request in the client's own form."""
        if self._has_looped and self._is_last:
            return self._cut()
        return self._send_unguarded()

    def _send_unguarded(self) -> Command:
        if self._attempt.kind == "replay":
            return self._bad_gateway("the engine's reply cannot be read")
        self._is_refused, self.record.ended = False, "abandoned"
        self.record.attempts.append(Attempt("replay", self._context.clock()))
        return Send(self._call.edited(self._retry_changes))

    def _cut(self) -> Command:
        record, first = self.record, self._first
        record.ended, record.finish_reason, record.status = "cut", "length", 200
        mark = self.mark
        assert first
        assert mark
        if best := self._best:
            assert best.watch.loop
            usage = self._usage(best, best.watch.loop.onset_tokens)
            trim = Trim(best.watch.loop.channel, best.watch.loop.onset)
            command: Command = self._respond(200, best.reply.whole_cut(first, trim, usage, mark))
        else:
            usage = replace(first.carried, input=self._prompt_tokens())
            events = self._encode(first.stream_cut(usage, mark))
            command = Finish(events + (b"" if self._dialect.named_events else sse.DONE))
        record.input_tokens, record.output_tokens = usage.input, usage.output
        return command

    # Small parts

    @property
    def _attempt(self) -> Attempt:
        return self.record.attempts[-1]

    @property
    def _is_last(self) -> bool:
        return len(self.record.attempts) >= self._policy.retry.attempts

    @property
    def _has_looped(self) -> bool:
        return self.record.attempts[0].ended == "cut"

    def _send(self, changes: Json) -> Send:
        kind = () if self._call.stream else (self._dialect.name, *self._added)
        return Send(self._call.edited(changes), is_read=True, gathered_kind=kind)

    def _encode(self, events: list[Json]) -> bytes:
        return b"".join(map(self._dialect.encode, events))

    def _respond(self, status: int, body: Json) -> Respond:
        self.record.status = status
        return Respond(status, orjson.dumps(body))

    def _bad_gateway(self, message: str) -> Respond:
        return self._respond(502, self._dialect.error(502, f"loop-gate: {message}"))

    def _end_attempt(self, reader: Reader | None, ended: Ending) -> None:
        attempt = self._attempt
        attempt.seconds, attempt.ended = self._context.clock() - attempt.started, ended
        first = self._first
        if reader and first and first.input_tokens is None:
            reported = reader.reading.input_tokens or len(reader.watch.prompt_ids)
            first.input_tokens = max(1, reported - first.carried.input) if reported else None

    def _prompt_tokens(self) -> int:
        if self._first and self._first.input_tokens:
            return self._first.input_tokens
        self.record.estimated = True
        return accounts.estimate_prompt(self._dialect.messages(self._call))

    def _usage(self, reader: Gather, tokens: int | None = None) -> Usage:
        """For the first `tokens` of an attempt, or for all of it."""
        tokens, watch = reader.tokens if tokens is None else tokens, reader.watch
        reasoning = round(reader.tokens * watch.chars.get("reasoning", 0) / max(1, watch.total_chars))
        return Usage(self._prompt_tokens(), tokens, min(tokens, reasoning))


def _healthy_chars(reader: Gather) -> tuple[int, int]:
    """Ranks attempts that looped: first by what they have of an answer, then by their reasoning."""
    loop = reader.watch.loop
    assert loop
    chars = reader.watch.chars | {loop.channel: loop.onset}
    return chars.get("answer", 0) + chars.get("tool", 0), chars.get("reasoning", 0)
