"""Server-sent events, cut out of a byte stream in linear time. Their bytes are kept as they came."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

DONE = b"data: [DONE]\n\n"

_BLANK_LINE = re.compile(rb"\n\r?\n")
_DATA_LINE = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)


class Framer:
    """Turns reads of any size into batches of whole events. Its owner limits `pending`."""

    __slots__ = ("pending",)

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        pending = self.pending
        if not pending and data.endswith(b"\n\n"):
            return data
        start = max(0, len(pending) - 2)
        pending += data
        ends = [at + len(blank) for blank in (b"\n\n", b"\n\r\n") if (at := pending.rfind(blank, start)) >= 0]
        batch = bytes(pending[: max(ends, default=0)])
        del pending[: len(batch)]
        return batch

    def flush(self) -> bytes:
        rest, self.pending = bytes(self.pending), bytearray()
        return rest


def event_end(batch: bytes, start: int) -> int:
    blank_line = _BLANK_LINE.search(batch, start)
    return blank_line.end() if blank_line else len(batch)


def split(batch: bytes) -> Iterator[bytes]:
    """The events of a batch. Joined, they give the batch again."""
    end = 0
    while end < len(batch):
        start, end = end, event_end(batch, end)
        yield batch[start:end]


def parse(event: bytes) -> dict[str, Any] | None:
    """An event's JSON object; None for a comment or `[DONE]`. Raises `ValueError` for anything else."""
    head, _, data = event.partition(b"data: {")
    if data and data.find(b"\n") == len(data) - 2 and (not head or head.find(b"\n") == len(head) - 1):
        data = event[len(head) + len(b"data: ") :]
    else:
        data = b"\n".join(_DATA_LINE.findall(event))
        if data.strip() in (b"", b"[DONE]"):
            return None
    parsed = orjson.loads(data)
    if not isinstance(parsed, dict):
        raise ValueError("the event is not a JSON object")
    return parsed
