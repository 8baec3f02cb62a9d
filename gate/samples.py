"""Saves flagged outputs, on opt-in, so that an operator can check them for false alarms.

Each sample is one file with one JSON line, which `loop-gate scan` reads. A thread does all the disk
work, so a slow or full disk delays and fails no request. Several gates may share a folder: the
limits are applied to what is in it, not to what this process remembers.
"""

import contextlib
import os
import queue
import re
import secrets
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from gate.config import Samples
from gate.telemetry import metrics
from gate.telemetry.record import Loop, Record

FORMAT_VERSION = 1
MAX_QUEUED = 16
"""Samples that may wait for the disk. Further ones are dropped and counted."""
MAX_FILES = 10_000
"""Bounds the time that applying the limits takes, and the inodes used."""

_OWN_FILE = re.compile(r"loop-\d{8}T\d{12}Z-[0-9a-f]{8}\.(jsonl|part)")


class SampleStore:
    """Call it from one thread. No method raises, and only `close` waits."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def save(self, settings: Samples, record: Record, loop: Loop, text: str, skipped_chars: int) -> None:
        """Save `text`, the end of the flagged channel's output, which `skipped_chars` came before."""
        if not settings.folder:
            return
        now = datetime.now(UTC)
        name = f"loop-{now:%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(4)}"
        sample = {
            "loop_gate_sample": FORMAT_VERSION,
            "id": name,
            "timestamp": now,
            "trace_id": record.trace_id,
            "api": record.api,
            "model": record.model,
            "mode": record.mode,
            "config": record.config,
            "outcome": record.outcome,
            "ended": next((a.ended for a in record.attempts if a.loop is loop), record.ended),
            "channel": loop.channel,
            "rule": loop.rule,
            "at": loop.at,
            "onset": loop.onset,
            "period": loop.period,
            "skipped_chars": skipped_chars,
            "text": text,
        }
        if not self._submit(partial(_save, settings, Path(settings.folder, f"{name}.jsonl"), sample)):
            metrics.SAMPLES_DROPPED.inc()

    def tidy(self, settings: Samples) -> None:
        """Apply the limits, so that samples expire even while none are saved."""
        if settings.folder:
            self._submit(partial(_tidy, settings, Path(settings.folder)))

    def close(self, timeout: float) -> None:
        """Write what is queued, if the disk takes it in time."""
        if self._thread:
            self._jobs.put(None)
            self._thread.join(timeout)

    def _submit(self, job: Callable[[], None]) -> bool:
        if self._jobs.qsize() >= MAX_QUEUED:
            return False
        if not self._thread:
            thread = threading.Thread(target=self._work, name="samples", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the pod is at its limit of threads
                return False
            self._thread = thread
        self._jobs.put(job)
        return True

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def _save(settings: Samples, path: Path, sample: dict[str, Any]) -> None:
    draft = path.with_suffix(".part")
    try:
        line = orjson.dumps(sample, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
        if len(line) > settings.max_megabytes * 1e6:
            raise ValueError("the sample is larger than the whole folder may be")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _tidy(settings, path.parent, coming=len(line))
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(line)
        draft.rename(path)
    except (OSError, ValueError, TypeError):
        metrics.SAMPLES_DROPPED.inc()
        with contextlib.suppress(OSError, ValueError):
            draft.unlink()


def _tidy(settings: Samples, folder: Path, coming: int = 0) -> None:
    """Keep the newest samples that fit the limits, beside a new one of `coming` bytes."""
    room = settings.max_megabytes * 1e6 - coming
    oldest = time.time() - settings.max_days * 86_400
    with contextlib.suppress(OSError, ValueError):
        newest_first = sorted((p for p in folder.iterdir() if _OWN_FILE.fullmatch(p.name)), reverse=True)
        for count, path in enumerate(newest_first, 2 if coming else 1):
            with contextlib.suppress(OSError):  # another gate may have removed it
                status = path.lstat()
                room -= status.st_size
                if room < 0 or count > MAX_FILES or status.st_mtime < oldest:
                    path.unlink()
