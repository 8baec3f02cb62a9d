"""OpenTelemetry spans, drawn so that a trace shows where a loop began, was caught, and what followed."""

import os
import random
import threading
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gate.telemetry.log import logger
from gate.telemetry.record import Attempt, Loop, Record

_PROPAGATOR = TraceContextTextMapPropagator()


def from_environment() -> "Tracing | None":
    """Tracing under the standard `OTEL_*` variables; None unless they ask for a collector."""
    if (
        _setting("OTEL_SDK_DISABLED") == "true"
        or _setting("OTEL_TRACES_EXPORTER") == "none"
        or not (_otlp_setting("ENDPOINT") or _setting("OTEL_TRACES_EXPORTER") == "otlp")
    ):
        return None
    if _otlp_setting("PROTOCOL") == "grpc":
        logger.warning(
            "otlp_protocol", message="traces go out as http/protobuf: use the collector's port 4318"
        )
    return Tracing(BatchSpanProcessor(OTLPSpanExporter()))


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


class _PromisedIds(RandomIdGenerator):
    """Gives the next span the ids that the engine was told before the span existed."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        promised, self.span_id = self.span_id, 0
        return promised or super().generate_span_id()


class Tracing:
    def __init__(self, processor: SpanProcessor) -> None:
        ours = Resource.create({SERVICE_NAME: "loop-gate", SERVICE_VERSION: version("loop-gate")})
        self.ids = _PromisedIds()
        self.provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()),
            id_generator=self.ids,
            shutdown_on_exit=False,
        )
        self.provider.add_span_processor(processor)
        self.tracer = self.provider.get_tracer("loop-gate")

    def stop(self, timeout: float) -> None:
        """Flush the last spans, without letting a dead collector hold up the exit."""
        flush = threading.Thread(target=self.provider.shutdown, daemon=True)
        flush.start()
        flush.join(timeout)


class Trace:
    """One generation's trace. Only its ids are made while the client waits; the spans come afterwards."""

    def __init__(self, tracing: Tracing, headers: Mapping[str, str], arrived_ns: int) -> None:
        self._tracing = tracing
        self._arrived_ns = arrived_ns
        self._caller = _PROPAGATOR.extract(headers) if "traceparent" in headers else Context()
        self._id = trace.get_current_span(self._caller).get_span_context().trace_id or random.getrandbits(128)
        self._is_sampled = (
            tracing.provider.sampler.should_sample(self._caller, self._id, "").decision
            is Decision.RECORD_AND_SAMPLE
        )
        self._attempt_ids: list[int] = []

    def attempt(self) -> str:
        """The `traceparent` of the next attempt."""
        self._attempt_ids.append(random.getrandbits(64))
        return f"00-{self.id}-{self._attempt_ids[-1]:016x}-{self._is_sampled:02x}"

    @property
    def id(self) -> str:
        return f"{self._id:032x}"

    def emit(self, record: Record) -> None:
        if not self._is_sampled:
            return
        operation = "text_completion" if record.api == "completions" else "chat"
        # As with metrics, no name that a client made up.
        name = f"{operation} {record.model}".strip() if record.status == 200 else operation
        self._tracing.ids.trace_id = self._id
        attributes = {"gen_ai.operation.name": operation} | _root_attributes(record)
        root = self._start(name, self._caller, SpanKind.SERVER, attributes, 0)
        for number, (attempt, span_id) in enumerate(zip(record.attempts, self._attempt_ids, strict=False), 1):
            self._tracing.ids.span_id = span_id
            self._emit_attempt(root, attempt, number)
        if record.ended == "error" and not 400 <= record.status < 500:
            root.set_status(StatusCode.ERROR)
        root.end(self._at(record.seconds))

    def _emit_attempt(self, root: Span, attempt: Attempt, number: int) -> None:
        asked = {f"gen_ai.request.{key}": value for key, value in attempt.sampling.items()}
        name = f"attempt {number}: {attempt.kind}" if number > 1 else "attempt 1"
        attributes = _ours(attempt=number, tokens=attempt.tokens, attempt_ended=attempt.ended) | asked
        span = self._start(
            name, trace.set_span_in_context(root), SpanKind.CLIENT, attributes, attempt.started
        )
        if number > 1:
            root.add_event(
                "retry", _ours(attempt=number, kind=attempt.kind) | asked, self._at(attempt.started)
            )
        if attempt.ended == "error":
            span.set_status(StatusCode.ERROR)
        if loop := attempt.loop:
            tokens, seconds = attempt.tokens_after_alarm, attempt.seconds_after_alarm
            facts = _loop_attributes(loop) | _ours(tokens_after_alarm=tokens, seconds_after_alarm=seconds)
            event = "cut" if attempt.ended == "cut" else "would_have_cut"
            root.add_event(event, facts | _ours(attempt=number), self._at(loop.seconds))
            bars = {f"loop in {loop.channel}": (loop.onset_seconds, loop.seconds)}
            if attempt.ended != "cut":
                bars["after the alarm"] = loop.seconds, loop.seconds + seconds
            for name, (start, end) in bars.items():
                self._start(name, trace.set_span_in_context(span), SpanKind.INTERNAL, facts, start).end(
                    self._at(end)
                )
        span.end(self._at(attempt.started + attempt.seconds))

    def _start(
        self, name: str, parent: Context, kind: SpanKind, attributes: dict[str, Any], at: float
    ) -> Span:
        return self._tracing.tracer.start_span(name, parent, kind, attributes, start_time=self._at(at))

    def _at(self, seconds: float) -> int:
        return self._arrived_ns + int(seconds * 1e9)


def _ours(**attributes: Any) -> dict[str, Any]:
    return {f"loop_gate.{key}": value for key, value in attributes.items()}


def _loop_attributes(loop: Loop) -> dict[str, Any]:
    fields = asdict(loop)
    return _ours(tokens_at_alarm=fields.pop("tokens"), seconds_at_alarm=fields.pop("seconds"), **fields)


def _root_attributes(record: Record) -> dict[str, Any]:
    attributes = {
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": record.stream,
        "gen_ai.response.finish_reasons": record.finish_reason and (record.finish_reason,),
        "gen_ai.usage.input_tokens": record.input_tokens or None,
        "gen_ai.usage.output_tokens": record.output_tokens,
        "http.response.status_code": record.status or None,
        "loop_gate.api": record.api,
        "loop_gate.mode": record.mode,
        "loop_gate.outcome": record.outcome,
        "loop_gate.ended": record.ended,
        "loop_gate.attempts": len(record.attempts),
        "loop_gate.reason": record.reason,
        "loop_gate.estimated": record.estimated or None,
    }
    if loops := record.loops:
        # Jaeger's search results show tags, not events.
        attributes |= _loop_attributes(loops[0]) | _ours(
            config=record.config,
            tokens_after_alarm=record.tokens_after_alarm,
            seconds_after_alarm=round(record.seconds_after_alarm, 3),
            tokens_discarded=record.discarded_tokens,
            tokens_saved=record.tokens_saved,
        )
    return {key: value for key, value in attributes.items() if value is not None}
