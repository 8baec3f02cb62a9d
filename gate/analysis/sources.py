"""Opens what the command line names (files, folders or standard input, gzipped or not) as text."""

import gzip
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gate.analysis.terminal import progress, warn
from gate.errors import UserError

STDIN = Path("-")
HEAD_CHARS = 1 << 20
"""How much of a file's start is used to tell its format."""

_BUFFER_BYTES = 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}


class _Stream(io.RawIOBase):
    """Reports how much was read, and ends at damage, so that the rows before it still count."""

    def __init__(self, name: str, file: io.BufferedIOBase, advance: Callable[[int], object]) -> None:
        self._name, self._advance = name, advance
        self._file: io.BufferedIOBase | None = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._file.readinto1(buffer) if self._file else 0
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            warn(f"{self._name}: the rest of the file cannot be read: {error}")
            self._file, size = None, 0
        self._advance(size)
        return size


class Source:
    """One input. `head` is its start, and the reading methods go on from there."""

    def __init__(self, path: Path, file: io.BufferedIOBase, advance: Callable[[int], object]) -> None:
        self.name = "stdin" if path == STDIN else str(path)
        self.suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".xz")).suffix
        binary = io.BufferedReader(_Stream(self.name, file, advance), _BUFFER_BYTES)
        for magic, decompress in _DECOMPRESSORS.items():
            if binary.peek().startswith(magic):
                binary = io.BufferedReader(_Stream(self.name, decompress(binary), int), _BUFFER_BYTES)
        encoding = json.detect_encoding(binary.peek()[:4])
        # A stray byte costs no row, and stays apart from the U+FFFD that models do write.
        text = io.TextIOWrapper(binary, encoding, "surrogateescape" if "utf-8" in encoding else "replace")
        self.read, self.readline = text.read, text.readline
        self.head = self.read(HEAD_CHARS)

    def lines(self, limit: int) -> Iterator[str]:
        """Every line; of a longer one, about its first `limit` characters."""
        *whole, line = self.head.split("\n")
        yield from whole
        line += self.readline(limit)
        while line:
            yield line
            while line and not line.endswith("\n"):
                line = self.readline(limit)
            line = self.readline(limit)


def sources(paths: Sequence[Path]) -> Iterator[Source]:
    """Open each input in turn, under one progress bar. A missing one is an error before any work."""
    try:
        named = (file for path in paths or [STDIN] for file in _files(path))
        files = list({file.absolute(): file for file in named}.values())  # globs may overlap
        sizes = [0 if file == STDIN else file.stat().st_size for file in files]
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
    if not paths and sys.stdin.isatty():
        raise UserError("name a file, or pipe one in")
    with progress(None if STDIN in files else sum(sizes)) as bar:
        for path in files:
            try:
                opened: Any = nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb")
            except OSError as error:  # such as a sample that has just expired
                warn(f"{path}: skipped: {error.strerror}")
                continue
            with opened as file:
                yield Source(path, file, bar.update)


def _files(path: Path) -> list[Path]:
    if path == STDIN or not path.is_dir():
        return [path]
    visible = (p for p in path.rglob("*") if not any(x.startswith(".") for x in p.relative_to(path).parts))
    return sorted(file for file in visible if file.is_file())
