"""Recognises text events without parsing them.

Nearly all events differ from their neighbours only in their text, ids and counters. Once one has been
parsed, a pattern made from it takes the text out of the others, and a run of them is read as one event.
"""

import re
from collections import deque
from collections.abc import Iterator

from gate.dialects import sse

Match = re.Match[bytes]

_STRING = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_TEXT_KEYS = b"content|reasoning|reasoning_content|text|thinking|delta|arguments|partial_json"
_TEXT = re.compile(rb'"(?:%b)": ?"(?=[^"])(%b)"' % (_TEXT_KEYS, _STRING))
_COUNTER = re.compile(rb'(?:_tokens|"sequence_number)": ?\d|"token_ids": ?\[')
_VARYING = re.compile(
    rb'((?:_tokens|"created|"sequence_number)": ?|"token_ids": ?\[|"(?:item_)?id": ?")[\w-]+(?:,\d+)*'
)
_WILDCARD = rb"[\w-]++(?:,\d++)*+"
_SILENT_RUN = re.compile(
    rb'(data: \{[^\[\n]*+\[\{"index":0,"delta":\{\},"logprobs":null,"finish_reason":null,"token_ids":\[)'
    rb"\d++(\][^\n]*+\n\n)(?:\1\d++\2)++"
)
"""Chunks of vLLM that differ only in the id of a token that its parser held back."""
_NOTHING = re.compile(b"(?!)")
_MAX_ENVELOPE_BYTES = 1024
_MAX_MISSES = 3
"""Shapes in a row that matched no second event: this engine's events are all different."""

_known: deque[re.Pattern[bytes]] = deque(maxlen=32)
"""Ids are wildcards, so that requests find their shapes here and need not compile them."""


class Shape:
    """The shape of the last text event of one reply."""

    __slots__ = ("_misses", "match")

    def __init__(self) -> None:
        self.match = _NOTHING.match
        """Matches one event of this shape; group 1 is its text, still escaped."""
        self._misses = 0

    def learn(self, event: bytes) -> bool:
        """Take on the shape of an event that holds text and nothing else that adds up, if it has one."""
        if self.match(event):
            self._misses = 0
            return True
        if self._misses >= _MAX_MISSES:
            return False
        self._misses += 1
        pattern = next((known for known in _known if known.fullmatch(event)), None) or _compile(event)
        self.match = (pattern or _NOTHING).match
        return pattern is not None

    def proved_useful(self) -> None:
        self._misses = 0

    def runs(self, batch: bytes) -> Iterator[tuple[bytes, int]]:
        """A batch's events, each with the number that it stands for. `learn` may be called in between."""
        at = 0
        while at < len(batch):
            texts, last = [], None
            while found := self.match(batch, at):
                texts.append(found[1])
                at, last = found.end(), found
            if last:
                self._misses = 0
                yield joined(last, texts), len(texts)
            elif silent := _SILENT_RUN.match(batch, at):
                at, parts = silent.end(), silent[0].split(silent[2] + silent[1])
                yield b",".join(parts), len(parts)
            else:
                start, at = at, sse.event_end(batch, at)
                yield batch[start:at], 1


def joined(last: Match, texts: list[bytes]) -> bytes:
    """The last event of a run, with the text of all."""
    source = last.string
    return b"".join((source[last.start() : last.start(1)], *texts, source[last.end(1) : last.end()]))


def envelope(event: bytes) -> tuple[bytes, bytes] | None:
    """What stands before and after an event's text, if the same would do for the next event."""
    return None if _COUNTER.search(event) else _around_text(event)


def _around_text(event: bytes) -> tuple[bytes, bytes] | None:
    texts = list(_TEXT.finditer(event))
    if len(texts) != 1 or len(event) - len(texts[0][1]) > _MAX_ENVELOPE_BYTES:
        return None
    return event[: texts[0].start(1)], event[texts[0].end(1) :]


def _compile(event: bytes) -> re.Pattern[bytes] | None:
    if not (sides := _around_text(event)):
        return None
    # JSON holds no raw NUL, so one can stand for each wildcard.
    head, tail = (re.escape(_VARYING.sub(b"\\1\0", side)).replace(b"\0", _WILDCARD) for side in sides)
    _known.appendleft(re.compile(b"%b(%b)%b" % (head, _STRING, tail)))
    return _known[0]
