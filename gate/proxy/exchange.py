"""Carries one generation request from the client to the engine and back, as its state machine commands."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from aiohttp import StreamReader, hdrs
from multidict import CIMultiDict

from gate.config import Config
from gate.dialects import Dialect
from gate.dialects.call import Call
from gate.proxy.client import Client
from gate.proxy.connection import Body
from gate.proxy.engine import Engine
from gate.proxy.pump import Pump
from gate.proxy.upstream import SLICE_BYTES, Upstream
from gate.recovery.budget import Budget, Lease
from gate.recovery.commands import Command, Respond, Send
from gate.recovery.gather import Gather
from gate.recovery.generation import Generation
from gate.recovery.guard import Guard
from gate.recovery.plan import Plan, fit_to_engine, make_plan
from gate.recovery.reader import Context
from gate.samples import SampleStore
from gate.telemetry import log, metrics
from gate.telemetry.record import Record
from gate.telemetry.tracing import Trace, Tracing

MODE_HEADER = "X-Loop-Gate"
ATTEMPTS_HEADER = "X-Loop-Gate-Attempts"
MAX_BODY_BYTES = 48 << 20
"""A larger request is relayed unwatched."""


@dataclass(frozen=True, slots=True)
class Services:
    """What all exchanges share."""

    upstream: Upstream
    engine: Engine
    tracing: Tracing | None = None
    budget: Budget = field(default_factory=Budget)
    samples: SampleStore = field(default_factory=SampleStore)


class Exchange:
    def __init__(self, services: Services, config: Config, dialect: Dialect, client: Client) -> None:
        self._services, self._config, self._dialect = services, config, dialect
        self._client, self._request = client, client.request
        self.lease = Lease(services.budget)
        self._record = Record(dialect.name, config.default.mode, config.digest)
        self._clock, self._arrived_ns = _stopwatch(self._record), time.time_ns()
        self._plan = Plan(config.default, config.default.mode)
        self._unread_body: Body = None
        self._generation: Generation | None = None
        self._trace: Trace | None = None
        self._engine_headers: CIMultiDict[str] | None = None

    async def run(self) -> None:
        """Answer the client. `analyse` and `report` must follow, however this ends."""
        try:
            self._generation = generation = await self._prepare()
            command: Command = generation.start()
            while isinstance(command, Send):
                command = await self._attempt(generation, command)
            if isinstance(command, Respond):
                headers = self._engine_headers if command.status != 502 else None
                await self._client.respond(command.status, command.body, headers, _marks(generation))
            else:
                self._client.write(command.tail)
                await self._client.finish(is_broken=command.is_broken)
        finally:
            self._record.seconds = self._clock()
            self.lease.free_retry_slot()

    async def _prepare(self) -> Generation:
        record = self._record
        call = await self._read_call()
        if record.watched:
            try:
                await self._make_plan(call)
            except Exception as error:
                log.fault("request", error)
                self._leave_unwatched("fault")
        plan = self._plan
        record.model, record.stream, record.mode = plan.model, call.stream, plan.mode
        record.reason, record.watched = record.reason or plan.reason, record.watched and plan.mode != "off"
        return Generation(Context(self._dialect, call, self.lease, self._clock), plan, record)

    async def _read_call(self) -> Call:
        """The request, or an empty one and a body that is relayed as it is."""
        content, body = self._request.content, bytearray()
        if self._request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower() != "identity":
            return self._relay_unread(content.iter_any(), "compressed")
        expected = self._request.content_length or 0
        if expected > MAX_BODY_BYTES or not self.lease.keep_if_spare(expected):
            return self._relay_unread(content.iter_any(), "too_large")
        while not content.at_eof():
            data, _ = await content.readchunk()
            body += data  # piece by piece: joining 30 MB at the end would hold up every stream
            if not expected and (len(body) > MAX_BODY_BYTES or not self.lease.keep_if_spare(len(data))):
                return self._relay_unread(_chain(body, content), "too_large")
        try:
            return Call(body)
        except (ValueError, RecursionError):
            return self._relay_unread([body], "unreadable")

    def _relay_unread(self, body: Body, reason: str) -> Call:
        self._unread_body = body
        self._leave_unwatched(reason)
        return Call(b"{}")

    def _leave_unwatched(self, reason: str) -> None:
        self._record.watched = False
        self._plan.lower("off", reason)

    async def _make_plan(self, call: Call) -> None:
        engine, headers = self._services.engine, self._request.headers
        self._plan = plan = make_plan(self._config, call, headers.get(MODE_HEADER))
        self._record.max_tokens = self._dialect.max_tokens(call)
        if plan.mode == "enforce":
            if engine.kind is None:
                await engine.learn(headers)
            call.engine = engine.kind or "generic"
            fit_to_engine(plan, self._dialect, call, is_self_hosted=engine.kind is not None)

    async def _attempt(self, generation: Generation, send: Send) -> Command:
        upstream, engine, client = self._services.upstream, self._services.engine, self._client
        client.write(send.to_client)
        # The kernel's batching takes a new connection, which is wasted where the engine batches.
        may_batch = upstream.is_local and send.is_gathered and not (send.interval and engine.keeps_interval)
        body = send.body if self._unread_body is None else self._unread_body
        try:
            source = await upstream.send(self._request, self._headers(send, may_batch=may_batch), body)
        except OSError:
            metrics.UPSTREAM_ERRORS.inc()
            return generation.closed(is_broken=True)
        try:
            is_compressed = source.headers.get(hdrs.CONTENT_ENCODING, "identity") != "identity"
            content_type = source.headers.get(hdrs.CONTENT_TYPE, "").partition(";")[0].strip().lower()
            reader = generation.opened(source.status, content_type, is_compressed=is_compressed)
            if reader is None:
                return generation.closed(is_broken=False)
            self._engine_headers = source.headers
            if client.response is None and not isinstance(reader, Gather):
                await client.begin(source, _marks(generation), may_change=isinstance(reader, Guard))
            may_batch &= source.headers.get(hdrs.CONNECTION, "").lower() == "close"
            is_broken = await Pump(source, reader, client, self._clock, may_batch=may_batch).run()
        finally:
            source.release()
        if 0 < send.interval <= reader.tokens:
            engine.keeps_interval = reader.tokens > 2 * reader.events
        if is_broken and not reader.stopped:
            metrics.UPSTREAM_ERRORS.inc()
        return generation.closed(is_broken=is_broken)

    def _headers(self, send: Send, *, may_batch: bool) -> CIMultiDict[str]:
        headers, attempts = self._services.upstream.headers_of(self._request), self._record.attempts
        if send.is_read and hdrs.ACCEPT_ENCODING in headers:
            headers[hdrs.ACCEPT_ENCODING] = "identity"
        if may_batch:
            headers[hdrs.CONNECTION] = "close"
        if len(attempts) > 1 and "X-Override-Rid" in headers:  # SGLang refuses an id that it just aborted
            headers["X-Override-Rid"] += f"-{len(attempts) - 1}"
        if tracing := self._services.tracing:
            try:
                self._trace = self._trace or Trace(tracing, self._request.headers, self._arrived_ns)
                headers["traceparent"], self._record.trace_id = self._trace.attempt(), self._trace.id
            except Exception as error:
                log.fault("telemetry", error)
        return headers

    async def analyse(self) -> None:
        """Complete the record, once, and let go of all text. Other requests run in between."""
        generation, self._generation, self._unread_body = self._generation, None, None
        try:
            if generation:
                for _ in generation.settle():
                    await asyncio.sleep(0)
                if self._record.loops:
                    await self._note_loops(generation)
        except Exception as error:
            log.fault("telemetry", error)
        finally:
            self.lease.release()

    async def _note_loops(self, generation: Generation) -> None:
        record, engine = self._record, self._services.engine
        for attempt, reader in generation.readers:
            if attempt.loop and (sample := reader.watch.sample()):
                self._services.samples.save(self._plan.policy.samples, record, attempt.loop, *sample)
        if record.max_tokens is None and record.mode == "enforce":
            if not engine.context_tokens:
                await engine.learn(self._request.headers)
            if context_tokens := engine.context_tokens.get(record.model):
                record.max_tokens = context_tokens - record.input_tokens

    def report(self) -> None:
        try:
            metrics.generation(self._record)
            log.generation(self._record)
            if self._trace:
                self._trace.emit(self._record)
        except Exception as error:
            log.fault("telemetry", error)


def _stopwatch(record: Record) -> Callable[[], float]:
    """It stops when the record has its duration, so the wait for analysis counts for nothing."""
    started = time.monotonic()
    return lambda: record.seconds or time.monotonic() - started


def _marks(generation: Generation) -> dict[str, str]:
    mark = generation.mark
    return {MODE_HEADER: mark["outcome"], ATTEMPTS_HEADER: str(mark["attempts"])} if mark else {}


async def _chain(start: bytearray, rest: StreamReader) -> AsyncIterator[bytes]:
    while start:
        yield bytes(start[:SLICE_BYTES])
        del start[:SLICE_BYTES]
    async for data in rest.iter_any():
        yield data
