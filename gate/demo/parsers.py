"""Splits raw output into reasoning, content and tool calls, as vLLM's qwen3 and hermes parsers do.

Like vLLM, this has one parser for streams and one for whole replies, and they disagree on broken calls.
"""

import json
import re
from typing import Literal, NamedTuple

_NAME = re.compile(r'"name"\s*:\s*"([^"]+)"')
_ARGUMENTS = re.compile(r'"arguments"\s*:')
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


class Piece(NamedTuple):
    kind: Literal["reasoning", "content", "name", "arguments"]
    text: str
    call: int = 0


class Message(NamedTuple):
    reasoning: str | None
    content: str | None
    calls: list[tuple[str, str]]
    """The name and the arguments of each."""


class StreamParser:
    """Hides tags, a call's unfinished name, trailing white space in arguments, and text after a call."""

    def __init__(self, thinking: bool, tools: bool) -> None:
        self._state = "reasoning" if thinking else "content"
        self._tools = tools
        self._held = ""
        self.calls = 0

    def feed(self, token: str) -> Piece | None:
        if self._state == "reasoning":
            if token not in ("</think>", "<tool_call>"):
                return None if token == "<think>" else Piece("reasoning", token)
            self._state = "content"
            if token == "</think>":
                return None
        if self._tools and token == "<tool_call>":
            self._state, self._held = "name", ""
        elif self._state == "content":
            return Piece("content", token)
        elif token == "</tool_call>":
            self._state = "after"
        elif self._state != "after":
            return self._in_call(token)
        return None

    def _in_call(self, token: str) -> Piece | None:
        self._held += token
        if self._state == "name" and '"' in token and (name := _NAME.search(self._held)):
            self._state = "key"
            self.calls += 1
            return Piece("name", name[1], self.calls - 1)
        if self._state == "key" and ":" in token and _ARGUMENTS.search(self._held):
            self._state, self._held = "value", ""
        elif self._state in ("value", "arguments") and not token.isspace():
            text = self._held.lstrip() if self._state == "value" else self._held
            ready = text.removesuffix("}").rstrip()  # the last brace may close the call itself
            self._state, self._held = "arguments", text[len(ready) :]
            return Piece("arguments", ready, self.calls - 1) if ready else None
        return None


def parse(raw: str, thinking: bool, tools: bool) -> Message:
    """A whole reply. One call that does not parse turns them all into content."""
    reasoning: str | None = None
    content: str | None = raw
    if thinking:
        thought, *rest = re.split(r"</think>|(?=<tool_call>)", raw, maxsplit=1)
        reasoning, content = thought.replace("<think>", "") or None, "".join(rest) or None
    try:
        found = [json.loads(call) for call in _CALL.findall(content or "")] if tools else []
        calls = [(call["name"], json.dumps(call["arguments"], ensure_ascii=False)) for call in found]
    except (ValueError, LookupError, TypeError):
        calls = []
    if content and calls:
        before = content.partition("<tool_call>")[0]
        content = before if before.strip() else None
    return Message(reasoning, content, calls)
