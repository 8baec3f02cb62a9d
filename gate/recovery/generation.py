"""The state machine of one generation, for every API.

start() -> Send -> opened(...) -> a Reader, fed until it stops or the reply ends -> closed(...)
             ^                                                                        |
             +----------------------- Send, or else Respond or Finish <---------------+
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import orjson

from gate.dialects import sse
from gate.dialects.base import Json, Reply, Trim, UnfaithfulError, Usage
from gate.recovery import accounts, continuation, ladder
from gate.recovery.commands import Command, Finish, Respond, Send
from gate.recovery.gather import Gather
from gate.recovery.guard import Guard
from gate.recovery.plan import Plan
from gate.recovery.reader import Context, Reader
from gate.recovery.relay import BlindRelay, StreamRelay, WholeRelay
from gate.recovery.watch import Watch
from gate.telemetry import log
from gate.telemetry.record import Attempt, Ending, Record

_REFUSALS_OF_A_FIELD = (400, 422)
_CHANNELS = ("reasoning", "answer", "tool")


class Generation:
    """No method raises: after a bug, the client's own request is sent once, where that is still possible."""

    def __init__(self, context: Context, plan: Plan, record: Record) -> None:
        self.record = record
        self.readers: list[tuple[Attempt, Reader]] = []
        self._context = context
        self._dialect, self._call = context.dialect, context.call
        self._policy = plan.policy
        self._enforces = plan.mode == "enforce"
        self._reader: Reader | None = None
        self._added: Json = {}
        self._first: Reply | None = None
        """The reply whose ids and settings the client sees. A stream's retries add to it."""
        self._best: Gather | None = None
        self._sent_channels: set[str] = set()
        self._continued: tuple[str, int] | None = None
        """The answer that the current attempt goes on from, and the lap of its loop."""
        self._has_looped = self._is_cut = self._wants_replay = False

    def start(self) -> Send:
        self.record.attempts.append(Attempt("first", self._context.clock()))
        send = Send([self._call.body])
        if self._enforces:
            try:
                send = self._send({}, may_be_cut=self._is_last or not self._dialect.can_continue(self._call))
            except Exception as error:
                log.fault("request", error)
                self._enforces, self._added, self.record.reason = False, {}, "fault"
        if self._call.get("include_reasoning") is False and "include_reasoning" not in self._added:
            self.record.reason = self.record.reason or "hidden_reasoning"
        return send

    def opened(self, status: int, content_type: str, *, is_compressed: bool) -> Reader | None:
        """The engine's reply has begun. None means that it is of no use: go on to `closed`."""
        is_stream = status == 200 and content_type == "text/event-stream"
        if self._enforces and is_stream and not is_compressed:
            try:
                self._reader = self._guard() if self._call.stream else self._gather()
            except Exception as error:
                log.fault("reply", error)
                self._wants_replay = True
        elif self._added and (is_stream or status in _REFUSALS_OF_A_FIELD):
            self._wants_replay = True
        elif not self._has_looped:
            self._reader = self._relay(status, is_stream=is_stream, is_compressed=is_compressed)
        if self._reader:
            self.record.status = status
            self.readers.append((self._attempt, self._reader))
        return self._reader

    def closed(self, *, is_broken: bool) -> Command:
        """The attempt is over: its reply ended, broke, was stopped by its reader or never came."""
        reader, self._reader = self._reader, None
        try:
            tail = reader.close() if reader else b""
            self._end_attempt(reader, "error" if is_broken or not reader else "finished")
            if isinstance(reader, Gather):
                return self._after_gather(reader)
            if isinstance(reader, Guard):
                return self._after_guard(reader, tail, is_broken=is_broken)
            return Finish(is_broken=is_broken) if reader else self._after_no_reply()
        except Exception as error:
            log.fault("reply", error)
            self._attempt.ended = "error"
            client_has_some = self._call.stream and self._first
            return Finish(is_broken=True) if client_has_some or not self._enforces else self._replay()

    @property
    def mark(self) -> Json | None:
        """What to tell the client about a request that looped."""
        if not self._has_looped:
            return None
        return {"outcome": "cut" if self._is_cut else "recovered", "attempts": len(self.record.attempts)}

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
        if self._continued:
            guard.continue_from(*self._continued)
        return guard

    # What follows an attempt

    def _after_no_reply(self) -> Command:
        if self._has_looped:
            return self._cut()
        return self._replay() if self._wants_replay else self._bad_gateway("the engine cannot be reached")

    def _after_gather(self, reader: Gather) -> Command:
        if reader.has_looped:
            self._attempt.ended, self._has_looped = "cut", True
            self._best = max(filter(None, (reader, self._best)), key=lambda gather: gather.healthy_chars)
            return self._retry() or self._cut()
        if not self._has_looped:
            return self._assembled(reader) or self._replay()
        if reader.has_failed or not reader.reading.finish:
            return self._cut()
        # The client's own request would only loop again, so a retry that is of no use gets another.
        return (not reader.has_relapsed and self._assembled(reader)) or self._retry() or self._cut()

    def _assembled(self, reader: Gather) -> Respond | None:
        """None if only the engine can tell what its whole reply would have been."""
        reading = reader.reading
        if reader.trouble:
            return None
        if reading.error:
            return self._respond(*reading.error)
        if not reading.finish:
            is_unclear = reader.saw_done or self._dialect.errors_break_streams
            return None if is_unclear else self._bad_gateway("the engine's reply broke off")
        assert self._first
        try:
            usage = accounts.usage(reader, self._prompt_tokens(), reader.tokens)
            return self._respond(200, reader.reply.whole(self._first, usage))
        except UnfaithfulError:
            return None

    def _after_guard(self, reader: Guard, tail: bytes, *, is_broken: bool) -> Command:
        if not reader.stopped and (reader.reading.finish or not self._has_looped):
            return Finish(tail, is_broken)
        sent, loop = reader.sent, reader.watch.loop
        sent.carried += reader.delivered
        self._sent_channels |= reader.sent_channels
        if not loop:
            self._attempt.ended = "error"
            return self._cut()
        self._attempt.ended, self._has_looped = "cut", True
        if "tool" in self._sent_channels:
            return self._cut()
        if "answer" in self._sent_channels:
            return self._continue(sent, reader.delivered, loop.period) or self._cut()
        return self._retry() or self._cut()

    # The next step

    def _continue(self, sent: Reply, delivered: Usage, period: int) -> Send | None:
        limit = self._dialect.max_tokens(self._call)
        if not self._dialect.can_continue(self._call) or (limit and limit <= sent.carried.output):
            return None
        answer = sent.answer
        prefix = continuation.prefix(answer, period, is_first=self._continued is None)
        left_out = round((sent.carried.output - sent.carried.reasoning) * (1 - len(prefix) / len(answer)))
        changes = sent.continuation(prefix, replace(delivered, output=delivered.output - left_out))
        if limit:
            changes |= dict.fromkeys(
                filter(self._call.uses, self._dialect.limit_fields), limit - sent.carried.output
            )
        self._continued = answer, period
        return self._retry(changes)

    def _retry(self, going_on: Json | None = None) -> Send | None:
        retry, now = self._policy.retry, self._context.clock()
        if self._is_last or now > retry.budget_seconds:
            return None
        if not self._context.lease.take_retry_slot(retry.max_concurrent):
            self.record.reason = "max_concurrent"
            return None
        assert self._first
        number = len(self.record.attempts)
        sampling = ladder.sampling(self._dialect, self._call, retry, number, continues=bool(going_on))
        self.record.attempts.append(Attempt("continue" if going_on else "restart", now, sampling=sampling))
        ids = self._dialect.retry_ids(self._call, self._first, number)
        send = self._send(sampling | ids | (going_on or {}), may_be_cut=True)
        return replace(send, to_client=self._encode(self._first.interrupt())) if self._call.stream else send

    def _replay(self) -> Send:
        """Let the engine answer the request in the client's own form, as in shadow mode."""
        self._enforces = self._has_looped = self._is_cut = self._wants_replay = False
        self._added, self.record.ended = {}, "abandoned"
        ids = self._dialect.retry_ids(self._call, None, len(self.record.attempts))
        self.record.attempts.append(Attempt("replay", self._context.clock()))
        return Send(self._call.edited(ids))

    def _cut(self) -> Command:
        self._is_cut = True
        record, first, mark, best = self.record, self._first, self.mark, self._best
        assert first
        assert mark
        if best and (loop := best.watch.loop):
            usage = accounts.usage(best, self._prompt_tokens(), loop.onset_tokens)
            body = best.reply.whole_cut(first, Trim(loop.channel, loop.onset), usage, mark)
            command: Command = self._respond(200, body)
        else:
            usage = replace(first.carried, input=self._prompt_tokens())
            end = b"" if self._dialect.named_events else sse.DONE
            command = Finish(self._encode(first.stream_cut(usage, mark)) + end)
        record.ended, record.finish_reason = "cut", "length"
        record.input_tokens, record.output_tokens = usage.input, usage.output
        return command

    # Small parts

    @property
    def _attempt(self) -> Attempt:
        return self.record.attempts[-1]

    @property
    def _is_last(self) -> bool:
        return len(self.record.attempts) >= self._policy.retry.attempts

    def _send(self, changes: Json, *, may_be_cut: bool) -> Send:
        self._added = self._dialect.additions(self._call, may_be_cut=may_be_cut)
        body, interval = self._call.edited(self._added | changes), self._added.get("stream_interval", 0)
        return Send(body, is_read=True, is_gathered=not self._call.stream, interval=interval)

    def _encode(self, events: list[Json]) -> bytes:
        return b"".join(map(self._dialect.encode, events))

    def _respond(self, status: int, body: Json) -> Respond:
        self.record.status = status
        return Respond(status, orjson.dumps(body))

    def _bad_gateway(self, message: str) -> Respond:
        return self._respond(502, self._dialect.error(502, f"loop-gate: {message}"))

    def _end_attempt(self, reader: Reader | None, ended: Ending) -> None:
        attempt, first = self._attempt, self._first
        attempt.seconds, attempt.ended = self._context.clock() - attempt.started, ended
        if reader and first and first.input_tokens is None:
            reported = reader.reading.input_tokens or len(reader.watch.prompt_ids)
            first.input_tokens = max(1, reported - first.carried.input) if reported else None

    def _prompt_tokens(self) -> int:
        if self._first and self._first.input_tokens:
            return self._first.input_tokens
        self.record.estimated = True
        return accounts.estimate_prompt(self._dialect.messages(self._call))
