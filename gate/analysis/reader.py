"""Turns input files into outputs, and accounts for every row that gives none."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gate.analysis.logs import is_log
from gate.analysis.outputs import Layout, NoTextError, Output
from gate.analysis.rows import MAX_ROW_CHARS, Rows
from gate.analysis.sources import Source
from gate.analysis.terminal import count, plain, warn
from gate.errors import UserError

MAX_FIELDS_NAMED = 40
MAX_TEXTLESS_ROWS_NAMED = 10

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".txt", ".md")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*("|\]\s*$)')
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_EVENT_STREAM = re.compile(r"\s*(event: .*\n)?data: ?\{")


class Reader:
    def __init__(self, layout: Layout, format: str | None = None) -> None:
        self.outputs = self.broken = self.textless = 0
        self._layout, self._format = layout, format
        self._fields: dict[str, None] = {}

    def read(self, source: Source) -> Iterator[Output]:
        start = source.head[:10_000]
        if len(_NOT_TEXT.findall(start)) > len(start) / 10:
            self._skip(source.name, "a binary file, or text that is not UTF-8")
            return
        if is_log(source) and not (self._format or self._layout.field):
            self._skip(source.name, "the gate's log, which holds no text; `loop-gate report` reads it")
            return
        for output in self._rows(source) if self.is_json(source) else self._plain(source):
            self.outputs += 1
            yield output

    def is_json(self, source: Source) -> bool:
        if self._format:
            return self._format == "json"
        if self._layout.field or source.suffix in _JSON_SUFFIXES:
            return True
        if source.suffix not in _TEXT_SUFFIXES and _STARTS_AS_JSON.match(source.head):
            return True
        # A title or a broken row may come first, and rows may have been saved as .txt.
        return any(map(self._is_row, source.head.split("\n", 10)[:10]))

    def _is_row(self, line: str) -> bool:
        try:
            return line.startswith("{") and self._has_output(json.loads(line.rstrip(",")))
        except (ValueError, RecursionError):
            return False

    def _has_output(self, value: Any) -> bool:
        try:
            return bool(self._layout.outputs(value, ""))
        except (NoTextError, ValueError, RecursionError):
            return False

    def _plain(self, source: Source) -> Iterator[Output]:
        text = source.head + source.read(MAX_ROW_CHARS)
        if refusal := None if self._format else _not_plain(source):
            self._skip(source.name, refusal)
        elif len(text) > MAX_ROW_CHARS:
            self._skip(source.name, f"the text is longer than {MAX_ROW_CHARS:,} characters")
        elif text:
            yield Output(source.name, source.name, {self._layout.channel: text})

    def _rows(self, source: Source) -> Iterator[Output]:
        rows = Rows(source)
        for line, value in rows:
            # APIs list their rows as {"data": [...]}.
            page = value.get("data") if isinstance(value, dict) else None
            if isinstance(page, list) and page and not self._has_output(value):
                for number, item in enumerate(page):
                    yield from self._row(item, f"{source.name}:{line}[{number}]")
            else:
                yield from self._row(value, f"{source.name}:{line}")
        self.broken += rows.broken

    def _row(self, value: Any, where: str) -> list[Output]:
        try:
            return self._layout.outputs(value, where)
        except (ValueError, RecursionError) as error:
            self._skip(where, str(error))
        except NoTextError as error:
            self.textless += 1
            if self.textless <= MAX_TEXTLESS_ROWS_NAMED:
                warn(f"{where}: skipped: no text" + (f": {error}" if str(error) else ""))
            if not self.outputs:
                self._note_fields(value)
        return []

    def _skip(self, where: str, reason: str) -> None:
        self.broken += 1
        warn(f"{where}: skipped: {reason}")

    def _note_fields(self, value: Any, path: tuple[str, ...] = ()) -> None:
        if len(self._fields) >= MAX_FIELDS_NAMED:
            return
        if value and isinstance(value, dict | list) and len(path) < 5:
            # Of a conversation, the first item is the prompt and the last is the output.
            for key in value if isinstance(value, dict) else (0, -1)[: len(value)]:
                self._note_fields(value[key], (*path, str(key)))
        elif path:
            self._fields[plain(".".join(path), 60)] = None

    def finish(self) -> None:
        """Sum up what was skipped. It is an error if that was everything."""
        if not self.outputs:
            fields = ", ".join(self._fields)
            hint = f". The rows have these fields: {fields}. Name the one with the text with --field"
            raise UserError("found no text" + (hint if fields else " in the input"))
        if self.broken or self.textless:
            warn(f"skipped {count(self.broken, 'broken row')} and {count(self.textless, 'row')} with no text")


def _not_plain(source: Source) -> str | None:
    """Why a file that is not JSON is not one output either."""
    if source.suffix in (".csv", ".tsv"):
        return "a table; export it as JSON Lines"
    if _EVENT_STREAM.match(source.head):
        return "a stream of events; save whole replies instead"
    return None
