"""Works out a finished generation's record from what its readers saw."""

from collections.abc import Iterator
from typing import Any

from gate.dialects.base import Reply, Usage
from gate.recovery.reader import CHARS_PER_TOKEN, Reader
from gate.telemetry.record import Attempt, Ending, Record


def settle(record: Record, readers: list[tuple[Attempt, Reader]], first: Reply | None) -> Iterator[None]:
    """Yields between the steps of long work."""
    for attempt, reader in readers:
        yield from reader.analyse()
        reader.settle()
        attempt.tokens, attempt.loop = reader.tokens, reader.watch.loop
        attempt.ended = _ending(attempt.ended, reader, record.status)
        record.estimated |= not reader.is_counted and bool(reader.watch.chars)
    if record.ended != "cut":
        record.ended = record.attempts[-1].ended
    if not readers:
        return
    watch, last = readers[0][1].watch, readers[-1][1]
    record.chars, record.peaks = watch.chars, watch.peaks()
    if record.ended != "cut":
        record.finish_reason = last.reading.finish and str(last.reading.finish)[:40]
        record.input_tokens = _count((first and first.input_tokens) or last.reading.input_tokens)
        record.output_tokens = last.tokens + (first.carried.output if first else 0)
    if last.watch.is_blind and record.watched and record.status == 200:
        record.watched, record.reason = False, last.trouble or "fault"


def usage(reader: Reader, input_tokens: int, tokens: int) -> Usage:
    """For the first `tokens` of an attempt."""
    watch = reader.watch
    reasoning = round(reader.tokens * watch.chars.get("reasoning", 0) / max(1, watch.total_chars))
    return Usage(input_tokens, tokens, min(tokens, reasoning))


def estimate_prompt(messages: list[Any]) -> int:
    """Tokens of a prompt that the engine never got to count."""
    chars = 0
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else [{"text": content}]
        chars += sum(len(part.get("text") or "") for part in parts if isinstance(part, dict))
    return chars // CHARS_PER_TOKEN + 1


def _ending(so_far: Ending, reader: Reader, status: int) -> Ending:
    """How an attempt ended, now that all of its reply has been read."""
    reading = reader.reading
    if so_far == "cut":
        return so_far
    if status >= 400 or reading.error or reading.aborted:
        return "error"
    if reading.finish:
        return "capped" if reading.capped else "finished"
    return "error" if so_far == "finished" and not reader.trouble else so_far


def _count(reported: Any) -> int:
    return reported if isinstance(reported, int) else 0
