"""Adds up the deltas of chat chunks. Text is kept in byte arrays, which grow in linear time."""

from typing import Any

from gate.dialects.base import Json

_SAID_ONCE = frozenset({"role", "id", "type", "name"})
_TEXT_KEYS = frozenset({"content", "arguments", "refusal", "reasoning", "reasoning_content"})


def merge(into: Json, part: Json, *, apart: tuple[str, ...] = (), joining: bool = False) -> None:
    """Lists are extended, and strings too where `joining`; of anything else the last value counts."""
    for key, value in part.items():
        if key in apart:
            continue
        old = into.get(key)
        if isinstance(value, str) and joining and key not in _SAID_ONCE:
            into[key] = old = bytearray() if old is None else old
            if key in _TEXT_KEYS or old != value.encode():  # an unknown field may be a label, said each time
                old += value.encode()
        elif isinstance(value, dict):
            into[key] = old = old or {}
            merge(old, value, joining=joining)
        elif isinstance(value, list) and key != "prompt_token_ids":
            into[key] = old = old or []
            old += value
        elif key == "name" and old and value and value != old:
            into[key] += value
        elif old is None or value not in (None, ""):
            into[key] = value


def finished(value: Any) -> Any:
    """A copy with its byte arrays as strings."""
    if isinstance(value, bytearray):
        return value.decode()
    if isinstance(value, dict):
        return {key: item if key == "logprobs" else finished(item) for key, item in value.items()}
    return [finished(item) for item in value] if isinstance(value, list) else value
