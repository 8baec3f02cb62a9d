"""The prompt's token ids, which vLLM puts in a stream's first event when asked for those of the output.

Parsing a long prompt's would cost ten times the rest of its request, and few requests ever need them.
So they are cut out of the bytes as they arrive, and stay undecoded.
"""

import re
from collections.abc import Callable, Iterator

import orjson

_START = re.compile(rb'"prompt_token_ids": ?\[')
_START_BYTES = len(_START.pattern)


class PromptIds:
    def __init__(self) -> None:
        self.is_complete = self._has_begun = self._is_lost = False
        self._pieces: list[bytes] = []
        self._tail = b""

    def take_from(self, data: bytes, keep: Callable[[int], bool]) -> bytes:
        """A stream's next read, with `null` for the ids. `keep` says whether so many more bytes fit."""
        before = b""
        if not self._has_begun:
            seen = self._tail + data
            if not (start := _START.search(seen)):
                self._tail = seen[-_START_BYTES:]
                return data
            self._has_begun = True
            before, data = seen[len(self._tail) : start.end() - 1] + b"null", seen[start.end() :]
        ids, bracket, after = data.partition(b"]")
        self._is_lost = self._is_lost or not keep(len(ids))
        if ids and not self._is_lost:
            self._pieces.append(ids)
        self.is_complete = bool(bracket)
        return before + after

    def __len__(self) -> int:
        return sum(piece.count(b",") for piece in self._pieces) + 1 if self._is_usable else 0

    def __iter__(self) -> Iterator[int]:
        return iter(orjson.loads(b"".join([b"[", *self._pieces, b"]"])) if self._is_usable else ())

    @property
    def _is_usable(self) -> bool:
        return self.is_complete and not self._is_lost and bool(self._pieces)
