"""A client's request. Only its top level is decoded, so the rest keeps its order and its bytes."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec
import orjson

EngineKind = Literal["vllm", "sglang", "llama.cpp", "generic"]
ENGINE_KINDS: tuple[EngineKind, ...] = get_args(EngineKind)

Parts = list[bytes | bytearray | memoryview]
"""A body, in pieces."""

OPT_OUT_FIELD = "loop_gate"

_decode_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNSET = frozenset({b"null", b"false", b"0", b"[]", b"{}", b'""'})


class Call:
    """Raises `ValueError` or `RecursionError` for a body that is not a JSON object."""

    __slots__ = ("_fields", "body", "engine", "stream")

    def __init__(self, body: bytes | bytearray) -> None:
        self.body = body
        self._fields = _decode_top_level(body)
        self.stream = self.get("stream") is True
        self.engine: EngineKind = "generic"

    def get(self, key: str) -> Any:
        """A field's value; None where it is absent or beyond orjson, as a lone surrogate is."""
        if (raw := self._fields.get(key)) is None:
            return None
        try:
            return orjson.loads(memoryview(raw))
        except orjson.JSONDecodeError:
            return None

    def number(self, key: str) -> float | None:
        value = self.get(key)
        return value if isinstance(value, int | float) and not isinstance(value, bool) else None

    def option(self, key: str, name: str) -> Any:
        """A member of a field that is an object."""
        value = self.get(key)
        return value.get(name) if isinstance(value, dict) else None

    def uses(self, *keys: str) -> bool:
        """Whether any of these fields is there and not null, false, zero or empty. Decodes nothing."""
        for key in self._fields.keys() & keys:
            raw = self._fields[key]
            if len(raw) > len(b"false") or bytes(raw) not in _UNSET:
                return True
        return False

    def is_list(self, key: str) -> bool:
        return key in self._fields and memoryview(self._fields[key])[0] == ord("[")

    def items(self, key: str) -> list[msgspec.Raw]:
        """The undecoded items of a list."""
        return msgspec.json.decode(self._fields[key], type=list[msgspec.Raw])

    def edited(self, changes: Mapping[str, Any]) -> Parts:
        """The body with these fields replaced in place, or added at the end. Nothing else is copied."""
        if not changes:
            return [self.body]
        parts: Parts = []
        for key, value in {**self._fields, **changes}.items():
            if key != OPT_OUT_FIELD:
                encoded = value if isinstance(value, msgspec.Raw) else msgspec.json.encode(value)
                parts += (b"%b%b:" % (b"," if parts else b"{", orjson.dumps(key)), memoryview(encoded))
        return [*parts, b"}"]
