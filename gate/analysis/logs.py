"""Reads the gate's log as `kubectl logs` gives it: with prefixes, and with other lines mixed in."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gate.analysis.sources import Source
from gate.analysis.terminal import warn
from gate.telemetry.log import FORMAT_VERSION

MAX_LINE_CHARS = 1 << 20

_GENERATION = re.compile(r'"event": ?"generation"|\{"version": ?\d+, ?"trace_id"')
"""Either end of a generation's line, so that one that was cut short is noticed too."""
_OWN_LINE = re.compile(r'"event": ?"config_(loaded|rejected)"|"seconds_after_alarm": ?\d')
"""An idle gate has logged only its config."""

Count = Annotated[int, Meta(ge=0, le=1 << 53)]
Amount = Annotated[float, Meta(ge=0, le=1 << 53)]


class LoggedLoop(Struct, gc=False):
    rule: str = ""


class Generation(Struct, gc=False, kw_only=True):
    """The fields of a log line that the commands use. `docs/telemetry.md` explains them."""

    version: int
    outcome: str
    mode: str
    timestamp: datetime
    trace_id: str | None = None
    model: str = ""
    reason: str | None = None
    ended: str = ""
    seconds: Amount = 0
    attempts: Annotated[int, Meta(ge=0, le=1_000)] = 1
    generated_tokens: Count = 0
    tokens_after_alarm: Count = 0
    seconds_after_alarm: Amount = 0
    tokens_saved: Count = 0
    seconds_saved: Amount = 0
    estimated: bool = False
    loops: list[LoggedLoop] = []
    chars: dict[str, Count] = {}
    peaks: dict[str, dict[str, Amount]] = {}


_decode = msgspec.json.Decoder(Generation, strict=False).decode


def is_log(source: Source) -> bool:
    return bool(_OWN_LINE.search(source.head))


class LogReader:
    def __init__(self) -> None:
        self.generations = self.broken = self.other_lines = 0

    def read(self, source: Source) -> Iterator[tuple[int, Generation]]:
        """Each generation, with its line number."""
        before = self.generations
        for number, line in enumerate(source.lines(MAX_LINE_CHARS), 1):
            if not _GENERATION.search(line):
                self.other_lines += bool(line.strip())
                continue
            try:
                generation = _parse(line)
            except (ValueError, RecursionError) as error:
                self.broken += 1
                warn(f"{source.name}:{number}: skipped: {error}")
            else:
                self.generations += 1
                yield number, generation
        if self.generations == before:
            warn(f"{source.name}: no generation lines")


def _parse(line: str) -> Generation:
    start = line.find('{"')  # Loki's prefix has braces too: {app="vllm"}
    generation = _decode(line[max(0, start) :].rstrip(", \t\n"))
    if generation.version != FORMAT_VERSION:
        raise ValueError(f"a log line of version {generation.version}; this loop-gate reads {FORMAT_VERSION}")
    if not 2000 < generation.timestamp.year < 3000:
        raise ValueError(f"an impossible timestamp, {generation.timestamp}")
    return generation
