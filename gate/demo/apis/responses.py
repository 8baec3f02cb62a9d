"""`/v1/responses`."""

from dataclasses import dataclass, field
from itertools import count
from secrets import token_hex

from gate.demo.apis.reply import SERVER_ERROR, Events, Json, Reply, call_id
from gate.demo.generation import Generation
from gate.demo.parsers import Piece
from gate.demo.request import Flavour, Request

_ID_PREFIXES = {"reasoning": "rs", "content": "msg", "arguments": "fc"}
_EVENT_STEMS = {
    "reasoning": "reasoning_text",
    "content": "output_text",
    "arguments": "function_call_arguments",
}


@dataclass
class _Item:
    kind: str
    text: str = ""
    name: str = ""
    key: str = field(default_factory=lambda: token_hex(8))
    call_id: str = field(default_factory=call_id)

    @property
    def id(self) -> str:
        return f"{_ID_PREFIXES[self.kind]}_{self.key}"

    def part(self) -> Json:
        extras: Json = {"annotations": [], "logprobs": None} if self.kind == "content" else {}
        return {"text": self.text, "type": _EVENT_STEMS[self.kind], **extras}

    def json(self, status: str | None) -> Json:
        parts = [] if status == "in_progress" else [self.part()]
        fields: Json
        if self.kind == "reasoning":
            fields = {"type": "reasoning", "summary": [], "content": parts or None, "encrypted_content": None}
        elif self.kind == "content":
            fields = {"type": "message", "role": "assistant", "content": parts, "phase": None}
        else:
            fields = {
                "type": "function_call",
                "name": self.name,
                "arguments": self.text,
                "call_id": self.call_id,
            }
        return {"id": self.id, **fields, "status": status}


class Responses(Reply):
    api = "responses"
    id_prefix = "resp_"

    def __init__(self, request: Request, flavour: Flavour, choices: list[Generation]) -> None:
        super().__init__(request, flavour, choices)
        self._sequence = count()
        self._output: list[Json] = []
        self._item: _Item | None = None

    def whole(self) -> Json:
        reasoning, content, calls = self.choices[0].message()
        if reasoning:
            self._output.append(_Item("reasoning", reasoning).json(None))
        if content:
            self._output.append(_Item("content", content).json(self._status))
        self._output += [_Item("arguments", arguments, name).json("completed") for name, arguments in calls]
        return self._response(self._status)

    def opening(self) -> Events:
        yield self._event("created", response=self._response("in_progress"))
        yield self._event("in_progress", response=self._response("in_progress"))

    def progress(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Events:
        for kind, text, _ in pieces:
            item = self._item
            if item is None or item.kind != kind:
                yield from self._close_item("completed")
                item = self._item = _Item("arguments", name=text) if kind == "name" else _Item(kind)
                yield self._event(
                    "output_item.added", item=item.json("in_progress"), output_index=self._index
                )
                if kind == "name":
                    continue
                yield self._event("content_part.added", **self._place(item), part=item.part())
            item.text += text
            yield self._text_event(item, "delta", delta=text)

    def closing(self) -> Events:
        yield from self._close_item(self._status)
        yield self._event(self._status, response=self._response(self._status))

    def failure(self) -> Events:
        if self.flavour != "vllm":
            error = {"code": "server_error", "message": SERVER_ERROR}
            yield self._event("failed", response=self._response("failed") | {"error": error})

    @property
    def _status(self) -> str:
        return "incomplete" if self.choices[0].finish == "length" else "completed"

    @property
    def _index(self) -> int:
        return len(self._output)

    def _close_item(self, status: str) -> Events:
        if (item := self._item) is None:
            return
        if item.kind == "arguments":
            yield self._text_event(item, "done", arguments=item.text, name=item.name)
        else:
            yield self._text_event(item, "done", text=item.text)
            yield self._event("content_part.done", **self._place(item), part=item.part())
        yield self._event("output_item.done", item=item.json(status), output_index=self._index)
        self._output.append(item.json(status))

    def _place(self, item: _Item) -> Json:
        part = {} if item.kind == "arguments" else {"content_index": 0}
        return {**part, "item_id": item.id, "output_index": self._index}

    def _text_event(self, item: _Item, stage: str, **fields: str) -> Json:
        logprobs: Json = {"logprobs": []} if item.kind == "content" else {}
        return self._event(f"{_EVENT_STEMS[item.kind]}.{stage}", **fields, **self._place(item), **logprobs)

    def _event(self, kind: str, **fields: object) -> Json:
        return {**fields, "sequence_number": next(self._sequence), "type": f"response.{kind}"}

    def _response(self, status: str) -> Json:
        request, choice = self.request, self.choices[0]
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": len(choice.tokens),
            "output_tokens_details": {"reasoning_tokens": choice.reasoning_tokens},
            "total_tokens": self.prompt_tokens + len(choice.tokens),
        }
        return {
            "id": self.id,
            "created_at": self.created,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "model": self.model,
            "object": "response",
            "output": list(self._output),
            "parallel_tool_calls": True,
            "temperature": 1.0 if request.temperature is None else request.temperature,
            "tool_choice": request.tool_choice or ("auto" if request.tools else "none"),
            "tools": request.tools or [],
            "top_p": 1.0,
            "max_output_tokens": request.limit,
            "status": status,
            "usage": None if status == "in_progress" else usage,
            "presence_penalty": request.presence_penalty or 0.0,
            "frequency_penalty": request.frequency_penalty or 0.0,
        }
