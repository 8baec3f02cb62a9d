"""`/v1/messages`, Anthropic's API."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import orjson

from gate.dialects.base import Dialect, Json, Reading, Reply, Trim, UnfaithfulError, Usage, add_to, parses
from gate.dialects.call import Call

_CHANNELS = {"thinking": "reasoning", "text": "answer", "partial_json": "tool"}
"""By the key that holds the text, in a delta and in a block."""

_CUT = {"stop_reason": "max_tokens", "stop_sequence": None}
_ERROR_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 503,
}


@dataclass(slots=True)
class _Block:
    start: Json
    parts: dict[str, bytearray] = field(default_factory=dict)
    is_open: bool = True

    def content(self) -> Json:
        """The block, with a call's input still as the text in `partial_json`."""
        return self.start | {key: self.start.get(key, "") + text.decode() for key, text in self.parts.items()}


class MessagesReply(Reply):
    def __init__(self, call: Call, added: Json) -> None:
        super().__init__(call, added)
        self._message: Json = {}
        self._blocks: dict[int, _Block] = {}
        self._offset = 0
        self._has_unknown_deltas = False

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                for key, text in event["delta"].items():
                    if key in _CHANNELS or key == "signature":
                        parts = self._blocks[event["index"]].parts
                        parts.setdefault(key, bytearray()).extend(text.encode())
                    elif key != "type" and text is not None:
                        self._has_unknown_deltas = True
            case "content_block_start":
                self._blocks[event["index"]] = _Block(event["content_block"])
            case "content_block_stop":
                self._blocks[event["index"]].is_open = False
            case "message_start":
                self._message = dict(event["message"])
            case "message_delta":
                usage = (self._message.get("usage") or {}) | _without_nulls(event.get("usage") or {})
                extras = {key: value for key, value in event.items() if key not in ("type", "delta")}
                self._message |= event["delta"] | extras | {"usage": usage}

    def whole(self, first: Reply, usage: Usage) -> Json:
        blocks = [block.content() for block in self._blocks.values()]
        is_capped = self._message["stop_reason"] == "max_tokens"
        if is_capped and blocks and blocks[-1]["type"] == "tool_use" and not blocks[-1].get("partial_json"):
            blocks.pop()  # cut before its input began
        no_input = "" if self.call.engine == "vllm" else "{}"  # vLLM streams the input of each sound call
        sound = [b for b in blocks if b["type"] != "tool_use" or parses(b.get("partial_json") or no_input)]
        if self._has_unknown_deltas or (sound != blocks and not is_capped):
            raise UnfaithfulError
        return self._body(self._message, sound)

    def whole_cut(self, first: Reply, trim: Trim, usage: Usage, mark: Json) -> Json:
        self.interrupt()
        blocks = []
        for block in (block.content() for block in self._blocks.values()):
            if block["type"] == "tool_use":
                if trim.keeps_call(block["name"], block.get("partial_json", "")):
                    blocks.append(block)
            elif (key := block["type"]) in _CHANNELS:
                blocks.append(block | {key: trim.text(_CHANNELS[key], block[key])})
        counts = {"input_tokens": usage.input} | (self._message.get("usage") or {})
        ending = {"usage": counts | {"output_tokens": usage.output}, "loop_gate": mark}
        return self._body(self._message | _CUT | ending, blocks)

    def _body(self, message: Json, blocks: list[Json]) -> Json:
        if any(block["type"] == "tool_use" for block in blocks):
            blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        for block in blocks:
            if arguments := block.pop("partial_json", None):
                block["input"] = orjson.Fragment(arguments)  # keeps numbers of any size
        if self.call.engine in ("vllm", "sglang"):
            return _without_nulls(message | {"content": blocks or [{"type": "text", "text": ""}]})
        return message | {"content": blocks}

    def edit(self, event: Json) -> Json | None:
        if "index" in event:
            event["index"] += self._offset
        elif event.get("type") == "message_start" and self._message:
            return None
        elif event.get("type") == "message_delta" and self.mark:
            add_to(event.get("usage"), "output_tokens", self.carried.output)
            event["loop_gate"] = self.mark
        return event

    def interrupt(self) -> list[Json]:
        events: list[Json] = []
        for index, block in self._blocks.items():
            if block.is_open:
                if block.start["type"] == "thinking" and "signature" not in block.parts:
                    # Self-hosted engines sign with random digits too, and check nothing.
                    delta = {"type": "signature_delta", "signature": secrets.token_hex(16)}
                    events.append({"type": "content_block_delta", "delta": delta, "index": index})
                events.append({"type": "content_block_stop", "index": index})
        for event in events:
            self.add(event)
        self._offset = len(self._blocks)
        return events

    def stream_cut(self, usage: Usage, mark: Json) -> list[Json]:
        counts = {"output_tokens": usage.output}
        counts = {"input_tokens": self._message.get("usage", {}).get("input_tokens", usage.input)} | counts
        finish = {"type": "message_delta", "delta": _CUT, "usage": counts, "loop_gate": mark}
        return [*self.interrupt(), finish, {"type": "message_stop"}]


class Messages(Dialect):
    name = "messages"
    reply = MessagesReply

    def read(self, event: Json, reading: Reading) -> None:
        match event.get("type"):
            case "content_block_delta":
                _read_block(event["delta"], reading)
            case "content_block_start":
                _read_block(event["content_block"], reading)
            case "message_start":
                reading.input_tokens = (event["message"].get("usage") or {}).get("input_tokens")
            case "message_delta":
                _read_end(event["delta"], event.get("usage") or {}, reading)
            case "error":
                reading.error = _ERROR_STATUS.get(event["error"].get("type"), 500), event

    def read_whole(self, body: Json) -> Reading:
        reading = Reading()
        for block in body.get("content") or ():
            _read_block(block, reading)
        _read_end(body, body.get("usage") or {}, reading)
        return reading

    def messages(self, call: Call) -> list[Any]:
        messages = [{"role": "system", "content": call.get("system")}]
        for message in call.get("messages") or ():
            messages.append(message)
            if isinstance(content := message.get("content"), list):
                results = (block for block in content if block.get("type") == "tool_result")
                messages += [{"role": "tool", "content": result.get("content")} for result in results]
        return messages

    def sampling_fields(self, call: Call) -> tuple[str, ...]:
        return ("temperature",)  # with no penalty beside it, `top_p` would only keep the loop going

    def obstacle(self, call: Call) -> str | None:
        return "side_effects" if call.uses("mcp_servers", "container") else super().obstacle(call)

    def error(self, status: int, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}


def _read_block(block: Json, reading: Reading) -> None:
    """Read a block, or a delta of one."""
    if block.get("type") == "tool_use":
        reading.call(
            0, block.get("name"), orjson.dumps(block["input"]).decode() if block.get("input") else ""
        )
    for key, channel in _CHANNELS.items():
        if text := block.get(key):
            reading.pieces.append((0, channel, text))


def _read_end(ending: Json, usage: Json, reading: Reading) -> None:
    reading.finish = ending.get("stop_reason") or "abort"
    reading.capped = reading.finish in ("max_tokens", "model_context_window_exceeded")
    reading.aborted = reading.finish == "abort"
    reading.input_tokens = usage.get("input_tokens") or reading.input_tokens
    reading.output_tokens = usage.get("output_tokens")


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
