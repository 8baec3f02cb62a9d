"""OpenTelemetry spans, drawn so that a trace shows where a loop began, was caught, and what followed."""

import os
import threading
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gate.telemetry.log import logger
from gate.telemetry.record import Attempt, Loop, Record

_PROPAGATOR = TraceContextTextMapPropagator()


def start() -> TracerProvider | None:
    """A provider under the standard `OTEL_*` variables; None unless they ask for a collector."""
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
    ours = Resource.create({SERVICE_NAME: "loop-gate", SERVICE_VERSION: version("loop-gate")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def stop(provider: TracerProvider, timeout: float) -> None:
    """Flush the last spans, without letting a dead collector hold up the exit."""
    flush = threading.Thread(target=provider.shutdown, daemon=True)
    flush.start()
    flush.join(timeout)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


class Trace:
    """The spans of one generation. They start as it runs, and get their contents from its record."""

    def __init__(self, tracer: Tracer, headers: Mapping[str, str], record: Record, arrived_ns: int) -> None:
        self._tracer = tracer
        self._arrived_ns = arrived_ns
        self._operation = "text_completion" if record.api == "completions" else "chat"
        caller = _PROPAGATOR.extract(headers) if "traceparent" in headers else None
        self._root = tracer.start_span(self._operation, caller, SpanKind.SERVER, start_time=arrived_ns)
        self._attempts: list[Span] = []
        record.trace_id = f"{self._root.get_span_context().trace_id:032x}"

    def attempt(self, started: float) -> str:
        """Start the next attempt's span, and return the `traceparent` for the engine."""
        parent = trace.set_span_in_context(self._root)
        name = f"attempt {len(self._attempts) + 1}"
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, start_time=self._at(started))
        self._attempts.append(span)
        ids = span.get_span_context()
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def finish(self, record: Record) -> None:
        root = self._root
        if not root.is_recording():
            return
        for number, (attempt, span) in enumerate(zip(record.attempts, self._attempts, strict=False), 1):
            self._finish_attempt(span, attempt, number)
        if record.status == 200 and record.model:  # as with metrics, no name that a client made up
            root.update_name(f"{self._operation} {record.model}")
        root.set_attributes(_root_attributes(record) | {"gen_ai.operation.name": self._operation})
        if record.ended == "error" and not 400 <= record.status < 500:
            root.set_status(StatusCode.ERROR)
        root.end(self._at(record.seconds))

    def _finish_attempt(self, span: Span, attempt: Attempt, number: int) -> None:
        ended_at = attempt.started + attempt.seconds
        asked = {f"gen_ai.request.{key}": value for key, value in attempt.sampling.items()}
        if number > 1:
            span.update_name(f"attempt {number}: {attempt.kind}")
            retry = _ours(attempt=number, kind=attempt.kind) | asked
            self._root.add_event("retry", retry, self._at(attempt.started))
        span.set_attributes(_ours(attempt=number, ended=attempt.ended, tokens=attempt.tokens) | asked)
        if attempt.ended == "error":
            span.set_status(StatusCode.ERROR)
        if loop := attempt.loop:
            tokens, seconds = max(0, attempt.tokens - loop.tokens), max(0.0, ended_at - loop.seconds)
            facts = _loop_attributes(loop) | _ours(
                tokens_after_alarm=tokens, seconds_after_alarm=round(seconds, 3)
            )
            event = "cut" if attempt.ended == "cut" else "would_have_cut"
            self._root.add_event(event, facts | _ours(attempt=number), self._at(loop.seconds))
            self._bar(span, f"loop in {loop.channel}", facts, loop.onset_seconds, loop.seconds)
            if attempt.ended != "cut":
                self._bar(span, "after the alarm", facts, loop.seconds, loop.seconds + seconds)
        span.end(self._at(ended_at))

    def _bar(self, parent: Span, name: str, attributes: dict[str, Any], start: float, end: float) -> None:
        context = trace.set_span_in_context(parent)
        span = self._tracer.start_span(name, context, attributes=attributes, start_time=self._at(start))
        span.end(self._at(end))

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
