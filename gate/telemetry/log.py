"""JSON lines on standard output, written by a thread so that a stalled reader delays no request."""

import contextlib
import logging
import queue
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import orjson
import structlog

from gate.telemetry import metrics
from gate.telemetry.record import Record

FORMAT_VERSION = 1
MAX_QUEUED_LINES = 10_000
"""Lines past this many are dropped and counted."""

logger = structlog.get_logger()


class LineWriter:
    """A structlog logger that queues each line and never blocks."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._closing = False
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def info(self, line: bytes) -> None:
        if self._lines.qsize() < MAX_QUEUED_LINES:
            self._lines.put(line)
        else:
            metrics.LOG_LINES_DROPPED.inc()

    warning = error = info

    def close(self, timeout: float) -> None:
        """Write what is queued, if the reader takes it in time."""
        self._closing = True
        self._lines.put(b"")
        self._thread.join(timeout)

    def _write(self) -> None:
        while not (self._closing and self._lines.empty()):
            lines = [self._lines.get()]
            lines += [self._lines.get() for _ in range(self._lines.qsize())]
            with contextlib.suppress(OSError):
                self._file.write(b"".join(lines))
                self._file.flush()
            time.sleep(0.02)  # under load, one wake-up then serves many lines


class _Libraries(logging.Handler):
    """Passes on the libraries' warnings without their arguments, which may quote a request."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = str(record.msg).partition("\n")[0][:200]
        logger.warning("library", source=record.name, message=message, error=error and type(error).__name__)


def start() -> LineWriter:
    """Send every log line of this process to standard output."""
    # A file object of its own: at exit Python would wait for the lock of a stalled `sys.stdout`.
    writer = LineWriter(open(sys.stdout.fileno(), "wb", closefd=False))  # noqa: SIM115
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE),
        ],
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING)
    return writer


def fault(part: str, error: BaseException) -> None:
    """Count and log a bug that the gate survived. The error's message may quote text, so it is left out."""
    metrics.FAULTS.labels(part).inc()
    frames = traceback.extract_tb(error.__traceback__)[-5:]
    where = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    logger.error("fault", part=part, error=type(error).__name__, where=where)


def generation_line(record: Record) -> dict[str, Any]:
    """The fields of a generation's log line."""
    return {
        "version": FORMAT_VERSION,
        "trace_id": record.trace_id,
        "api": record.api,
        "model": record.model,
        "stream": record.stream,
        "mode": record.mode,
        "reason": record.reason,
        "config": record.config,
        "outcome": record.outcome,
        "ended": record.ended,
        "finish_reason": record.finish_reason,
        "status": record.status,
        "seconds": round(record.seconds, 3),
        "attempts": len(record.attempts),
        "max_tokens": record.max_tokens,
        "input_tokens": record.input_tokens,
        "output_tokens": record.output_tokens,
        "generated_tokens": record.generated_tokens,
        "tokens_after_alarm": record.tokens_after_alarm,
        "seconds_after_alarm": round(record.seconds_after_alarm, 3),
        "tokens_saved": record.tokens_saved,
        "seconds_saved": round(record.seconds_saved, 3),
        "estimated": record.estimated,
        "loops": [
            {"attempt": number, **asdict(attempt.loop)}
            for number, attempt in enumerate(record.attempts, 1)
            if attempt.loop
        ],
        "chars": record.chars,
        "peaks": record.peaks,
    }


def generation(record: Record) -> None:
    logger.info("generation", **generation_line(record))
