"""Reads rows of JSON: one a line, in an array, or spread over lines as `jq` prints them.

All three are values with brackets, commas and white space between them, so one reader serves. It holds
one row at a time, and after a broken row it goes on at the next line that is indented no further.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from gate.analysis.sources import Source
from gate.analysis.terminal import warn

MAX_ROW_CHARS = 128_000_000
_CHUNK_CHARS = 1 << 16

_BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff]*")
_decode = json.JSONDecoder().raw_decode  # unlike orjson, it takes the NaN and half emoji that logs hold


class Rows:
    """Iterates over (line number, value). Broken rows are reported, and counted in `broken`."""

    def __init__(self, source: Source) -> None:
        self.broken = 0
        self._source = source
        self._text, self._at = source.head, 0
        self._line, self._column = 1, 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while self._find_row():
            line = self._line
            try:
                value = self._read_row()
            except (ValueError, RecursionError) as error:
                self.broken += 1
                warn(f"{self._source.name}:{line}: skipped: {error}")
                self._skip_row()
            else:
                yield line, value

    def _find_row(self) -> bool:
        while True:
            between = _BETWEEN_ROWS.match(self._text, self._at)
            self._move(between.end() if between else self._at)
            if self._at < len(self._text):
                return True
            if not self._fill():
                return False

    def _read_row(self) -> Any:
        if self._text[self._at] not in '{"':
            raise ValueError("not a JSON object")
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so only an error in the last line may be for want of text.
                if self._text.find("\n", error.pos) < 0:
                    if len(self._text) - self._at >= MAX_ROW_CHARS:
                        raise ValueError(f"the row is longer than {MAX_ROW_CHARS:,} characters") from None
                    if self._fill():
                        continue
                raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')})") from None
            self._move(end)
            return value

    def _skip_row(self) -> None:
        next_row = re.compile(rf"\n(?=[ \t]{{0,{self._column}}}[^\s}}\]])")
        while not (found := next_row.search(self._text, self._at)):
            last_line = self._text.rfind("\n", max(self._at, len(self._text) - _CHUNK_CHARS))
            self._move(last_line if last_line >= 0 else len(self._text))
            if not self._fill():
                self._move(len(self._text))
                return
        self._move(found.end())

    def _move(self, to: int) -> None:
        last_newline = self._text.rfind("\n", self._at, to)
        if last_newline < 0:
            self._column += to - self._at
        else:
            self._line += self._text.count("\n", self._at, to)
            self._column = to - last_newline - 1
        self._at = to

    def _fill(self) -> bool:
        """Read on. An unfinished row at least doubles, so that decoding it again takes linear time."""
        pending = self._text[self._at :]
        if "\n" in pending:
            more = self._source.read(max(_CHUNK_CHARS, len(pending)))
        else:
            more = self._source.readline(max(16 * _CHUNK_CHARS, len(pending)))
        self._text, self._at = pending + more, 0
        return bool(more)
