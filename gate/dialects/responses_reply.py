"""A Responses reply, built up from its events."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gate.dialects.base import Json, Reply, Trim, UnfaithfulError, Usage, add_to, parses
from gate.dialects.call import Call

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
CALL_TEXT = {"function_call": "arguments", "custom_tool_call": "input"}
"""For each type of call, the key that holds its text."""

_OPENINGS = ("response.created", "response.in_progress", "response.queued")
_ECHOED = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "seed")
_PLACE = ("item_id", "output_index", "content_index", "summary_index")


@dataclass(slots=True)
class _Item:
    """An output item. While it is open, `text` is that of its last part."""

    index: int
    fields: Json
    is_open: bool = True
    text: bytearray = field(default_factory=bytearray)
    part_added: Json | None = None
    last_delta: Json | None = None

    def closing(self) -> list[Json]:
        """The events that close it as incomplete. A call's arguments are never declared done."""
        item, events, text = self.fields | {"status": "incomplete"}, [], self.text.decode()
        if key := CALL_TEXT.get(item["type"]):
            item[key] = (item.get(key) or "") + text
        elif source := self.last_delta or self.part_added:
            place = {key: source[key] for key in _PLACE if key in source}
            plain = {"type": "reasoning_text" if item["type"] == "reasoning" else "output_text"}
            part = (self.part_added["part"] if self.part_added else plain) | {"text": text}
            if self.last_delta:
                logprobs: Json = {"logprobs": []} if "logprobs" in source else {}
                events.append({"type": _done(source), **place, "text": text, **logprobs})
            if self.part_added:
                events.append({"type": _done(self.part_added), **place, "part": part})
            item = _with_part(item, place, part)
        return [*events, {"type": "response.output_item.done", "output_index": self.index, "item": item}]


class ResponsesReply(Reply):
    def __init__(self, call: Call, added: Json) -> None:
        super().__init__(call, added)
        self._opening: Json = {}
        self._final: Json = {}
        self._items: list[_Item] = []
        self._sequence = -1
        self._offset = 0
        self._hidden_indexes: set[int] = set()

    @property
    def id(self) -> str | None:
        return self._opening.get("id")

    def add(self, event: Json) -> None:
        kind = event.get("type", "")
        self._sequence = event.get("sequence_number", self._sequence + 1)
        if kind in _OPENINGS:
            self._opening = self._opening or event["response"]
        elif kind in ENDINGS:
            self._final = event["response"]
        elif kind == "response.output_item.added":
            self._items.append(_Item(event.get("output_index", len(self._items)), event["item"]))
        elif item := self._item_of(event):
            self._add_to_item(item, kind, event)

    def _item_of(self, event: Json) -> _Item | None:
        if "output_index" in event:
            return next((item for item in reversed(self._items) if item.index == event["output_index"]), None)
        item_id = event.get("item_id") or (event.get("item") or {}).get("id")  # llama.cpp sends no index
        return next((item for item in reversed(self._items) if item.fields.get("id") == item_id), None)

    def _add_to_item(self, item: _Item, kind: str, event: Json) -> None:
        if kind.endswith(".delta"):
            item.text += event["delta"].encode()
            item.last_delta = event
        elif kind.endswith("_part.added"):
            item.part_added = event
        elif kind.endswith("_part.done"):
            item.fields = _with_part(item.fields, event, event["part"])
            item.text, item.part_added, item.last_delta = bytearray(), None, None
        elif kind == "response.output_item.done":
            item.fields, item.is_open, item.text = event["item"], False, bytearray()

    def whole(self, first: Reply, usage: Usage) -> Json:
        if self._final.get("status") == "failed" and not self._final.get("usage"):
            raise UnfaithfulError  # how SGLang streams what would have been an HTTP error, of any status
        output = self._final.get("output") or []
        sound = [item for item in output if not _is_unfinished_call(item)]
        if len(sound) < len(output) and self._final.get("status") != "incomplete":
            raise UnfaithfulError
        return self._body(first, self._final, sound)

    def whole_cut(self, first: Reply, trim: Trim, usage: Usage, mark: Json) -> Json:
        self.interrupt()
        output = []
        for item in (item.fields for item in self._items):
            for channel, part in text_parts(item):
                part["text"] = trim.text(channel, part["text"])
            if key := CALL_TEXT.get(item["type"]):
                if not trim.keeps_call(item["name"], item[key]):
                    continue
                item["status"] = "completed"
            output.append(item)
        return self._body(first, self._cut(usage, mark), output)

    def _body(self, first: Reply, response: Json, output: list[Json]) -> Json:
        assert isinstance(first, ResponsesReply)
        if "include_reasoning" in self.added:
            output = [item for item in output if item["type"] != "reasoning"]
        if any(item["type"] in CALL_TEXT for item in output):
            output = [item for item in output if not _is_blank_message(item)]
        if self.call.engine == "vllm":
            output = [item | {"status": None} if item["type"] == "reasoning" else item for item in output]
        return response | first._as_asked() | {"output": output}

    def _as_asked(self) -> Json:
        """The settings that a response echoes, as the client's own request had them."""
        return {key: self._opening[key] for key in _ECHOED if key in self._opening}

    def _cut(self, usage: Usage, mark: Json) -> Json:
        return self._opening | {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "output": [item.fields for item in self._items],
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.input + usage.output,
            },
            "loop_gate": mark,
        }

    def edit(self, event: Json) -> Json | None:
        kind = event.get("type")
        if kind in _OPENINGS and self.mark:
            return None
        if (index := event.get("output_index")) is not None:
            if "include_reasoning" in self.added and (event.get("item") or {}).get("type") == "reasoning":
                self._hidden_indexes.add(index)
            if index in self._hidden_indexes:
                return None
            event["output_index"] += self._offset - sum(hidden < index for hidden in self._hidden_indexes)
        if kind in ENDINGS:
            self._edit_ending(event)
        if "sequence_number" in event:
            event["sequence_number"] = self._sequence + 1
        return event

    def _edit_ending(self, event: Json) -> None:
        response = event["response"]
        output = response.get("output") or []
        if "include_reasoning" in self.added:
            output = [item for item in output if item["type"] != "reasoning"]
        response["output"] = [item.fields for item in self._items[: self._offset]] + output
        if self.mark:
            response |= {key: self._opening[key] for key in ("id", "created_at") if key in self._opening}
            response |= self._as_asked()
            response["loop_gate"] = event["loop_gate"] = self.mark
            usage = response.get("usage") or {}
            add_to(usage, "output_tokens", self.carried.output)
            add_to(usage, "total_tokens", self.carried.output)
            add_to(usage.get("output_tokens_details"), "reasoning_tokens", self.carried.reasoning)

    def interrupt(self) -> list[Json]:
        events = [event for item in self._items if item.is_open for event in item.closing()]
        for event in events:
            event["sequence_number"] = self._sequence + 1
            self.add(event)
        self._offset = len(self._items)
        self._hidden_indexes.clear()
        return events

    def stream_cut(self, usage: Usage, mark: Json) -> list[Json]:
        events = self.interrupt()
        ending = {"type": "response.incomplete", "response": self._cut(usage, mark), "loop_gate": mark}
        return [*events, ending | {"sequence_number": self._sequence + 1}]


def text_parts(item: Json) -> Iterator[tuple[str, Json]]:
    """The channel and the part, for each part of an item that holds text."""
    channel = "reasoning" if item.get("type") == "reasoning" else "answer"
    for part in item.get("content") or item.get("summary") or ():
        if isinstance(part.get("text"), str):
            yield channel, part


def _with_part(item: Json, place: Json, part: Json) -> Json:
    key = "summary" if "summary_index" in place else "content"
    return item | {key: [*(item.get(key) or ()), part]}


def _done(event: Json) -> str:
    return f"{event['type'].rpartition('.')[0]}.done"


def _is_unfinished_call(item: Json) -> bool:
    if item["type"] == "function_call":
        return not parses(item["arguments"])
    return item["type"] in CALL_TEXT and item.get("status") == "incomplete"


def _is_blank_message(item: Json) -> bool:
    return item["type"] == "message" and all(not part.get("text", "?").strip() for part in item["content"])
