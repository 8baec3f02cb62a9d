"""`/v1/messages`."""

import json
from secrets import token_hex

from gate.demo.apis.reply import SERVER_ERROR, Events, Json, Reply, call_id
from gate.demo.generation import Generation
from gate.demo.parsers import Piece
from gate.demo.request import Flavour

_BLOCKS = {"reasoning": "thinking", "content": "text", "name": "tool_use", "arguments": "tool_use"}
_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error"}


class Messages(Reply):
    api = "messages"
    id_prefix = "chatcmpl-"
    _index = -1
    _open: str | None = None

    @classmethod
    def error(cls, status: int, message: str, flavour: Flavour) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}

    def whole(self) -> Json:
        reasoning, content, calls = self.choices[0].message()
        blocks: list[Json] = []
        if reasoning:
            signature = {} if self.flavour == "sglang" else {"signature": token_hex(16)}
            blocks.append({"type": "thinking", "thinking": reasoning, **signature})
        if content or not (reasoning or calls):
            blocks.append({"type": "text", "text": content or ""})
        blocks += [_tool_use(name, json.loads(arguments)) for name, arguments in calls]
        reason = self._stop_reason(called=bool(calls))
        return self._message(blocks) | ({"stop_reason": reason} if reason else {}) | {"usage": self._usage()}

    def opening(self) -> Events:
        rest = {"stop_reason": None, "stop_sequence": None, "usage": self._usage()}
        yield {"type": "message_start", "message": self._message([]) | rest}

    def progress(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Events:
        for kind, text, _ in pieces:
            block = _BLOCKS[kind]
            if kind == "name" or block != self._open:
                yield from self._stop_block()
                self._index, self._open = self._index + 1, block
                empty = _tool_use(text, {}) if kind == "name" else {"type": block, block: ""}
                yield {"type": "content_block_start", "content_block": empty, "index": self._index}
            if kind == "arguments":
                yield self._delta(type="input_json_delta", partial_json=text)
            elif kind != "name":
                yield self._delta(type=f"{block}_delta", **{block: text})

    def closing(self) -> Events:
        yield from self._stop_block()
        delta = {"stop_reason": self._stop_reason(self.choices[0].parser.calls > 0), "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": self._usage()}
        yield {"type": "message_stop"}

    def failure(self) -> Events:
        yield from self._stop_block()
        yield self.error(500, SERVER_ERROR, self.flavour)

    def _stop_block(self) -> Events:
        if self._open == "thinking":
            yield self._delta(type="signature_delta", signature=token_hex(16))
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, **delta: str) -> Json:
        return {"type": "content_block_delta", "delta": delta, "index": self._index}

    def _message(self, blocks: list[Json]) -> Json:
        return {"id": self.id, "type": "message", "role": "assistant", "content": blocks, "model": self.model}

    def _stop_reason(self, called: bool) -> str | None:
        finish = self.choices[0].finish
        if finish == "abort":
            return "end_turn" if self.flavour == "sglang" else None
        return "max_tokens" if finish == "length" else "tool_use" if called else "end_turn"

    def _usage(self) -> Json:
        return {"input_tokens": self.prompt_tokens, "output_tokens": len(self.choices[0].tokens)}


def _tool_use(name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": call_id(), "name": name, "input": arguments}
