"""Readers that pass every byte on at once and untouched, and look at it afterwards."""

from collections.abc import Iterator

import orjson

from gate.recovery.reader import Context, Reader
from gate.recovery.watch import Watch

BATCH_BYTES = 8 << 10
"""Of a stream, read at a time: about 30 tokens."""
STEP_CHARS = 8 << 10


class BlindRelay(Reader):
    def __init__(self, context: Context, watch: Watch, why: str) -> None:
        super().__init__(context, watch)
        self._give_up(why)


class StreamRelay(Reader):
    def __init__(self, context: Context, watch: Watch) -> None:
        super().__init__(context, watch)
        self._backlog = bytearray()

    def feed(self, data: bytes) -> bytes:
        backlog = self._backlog
        backlog += data
        if len(backlog) >= BATCH_BYTES:
            self._catch_up()
        return data

    def analyse(self) -> Iterator[None]:
        self._catch_up()
        return iter(())

    def _catch_up(self) -> None:
        data, self._backlog = bytes(self._backlog), bytearray()
        if not self.trouble and (batch := self._frame(data)):
            for _ in self._parse(batch):
                pass


class WholeRelay(Reader):
    def __init__(self, context: Context, watch: Watch, started: float) -> None:
        super().__init__(context, watch)
        self._body = bytearray()
        self._period = started, context.clock()

    def feed(self, data: bytes) -> bytes:
        if not self.trouble and self._keep(len(data)):
            self._body += data
        return data

    def analyse(self) -> Iterator[None]:
        if self.trouble:
            return
        try:
            self.reading = self.context.dialect.read_whole(orjson.loads(self._body))
            self._body.clear()
            for choice, channel, text in self.reading.pieces:
                for start in range(0, len(text), STEP_CHARS):
                    if start:
                        yield
                    self.watch.feed(choice, channel, text[start : start + STEP_CHARS])
                if self.watch.total_chars > STEP_CHARS:
                    yield
        except orjson.JSONDecodeError:
            self._give_up("unreadable")
        except Exception as error:
            self._fault(error)
        if self.watch.loop:
            self._place_loop(*self._period)
