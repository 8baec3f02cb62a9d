"""Reads a run of text events as one event.

Nearly all events differ from their neighbours only in their text and their counters. Once one has
been parsed, a pattern made from it takes the text out of a whole batch at C speed.
"""

import re
from functools import lru_cache

_STRING = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_TEXT = re.compile(
    rb'"(?:content|reasoning|reasoning_content|text|thinking|delta|arguments|partial_json)": ?"(?=[^"])(%b)"'
    % _STRING
)
_VARYING = re.compile(
    rb'(?<=_tokens":)\d+|(?<="created":)\d+|(?<="sequence_number":)\d+'
    rb'|(?<="token_ids":\[)[\d,]+|(?<="id":")[\w-]+|(?<="item_id":")[\w-]+'
)
_MAX_ENVELOPE_BYTES = 1024
_MAX_MISSES = 4
"""Patterns in a row that never matched: this engine's events are all different."""


class Runs:
    __slots__ = ("_misses", "pattern")

    def __init__(self) -> None:
        self.pattern: re.Pattern[bytes] | None = None
        self._misses = 0

    def learn(self, event: bytes) -> None:
        """Take the shape of an event that carries one piece of text and nothing else that adds up."""
        if self._misses >= _MAX_MISSES:
            return
        texts = list(_TEXT.finditer(event))
        if len(texts) == 1 and len(event) - len(texts[0][1]) <= _MAX_ENVELOPE_BYTES:
            start, end = texts[0].span(1)
            pattern = _compile(tuple(_VARYING.split(event[:start])), tuple(_VARYING.split(event[end:])))
            self._misses += pattern is not self.pattern
            self.pattern = pattern

    def join(self, batch: bytes) -> tuple[bytes, int] | None:
        """If every event has the learnt shape: the last, with the text of all, and their number."""
        if self.pattern is None:
            return None
        parts = self.pattern.split(batch)
        if any(parts[::2]) or not batch:
            return None
        self._misses = 0
        last = self.pattern.match(batch, batch.rfind(b"\n\n", 0, -1) + 2 if len(parts) > 3 else 0)
        if last is None:
            return None
        return batch[last.start() : last.start(1)] + b"".join(parts) + batch[last.end(1) :], len(parts) // 2


@lru_cache(maxsize=256)
def _compile(before: tuple[bytes, ...], after: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Ids and counters are wildcards, so that requests share their patterns."""
    head, tail = (rb"[\w-]++(?:,\d++)*+".join(map(re.escape, parts)) for parts in (before, after))
    return re.compile(b"%b(%b)%b" % (head, _STRING, tail))
