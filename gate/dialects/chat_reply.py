"""Chat and completions replies, built up from their chunks."""

from typing import Any, ClassVar

import orjson

from gate.dialects.base import Json, Reply, Trim, UnfaithfulError, Usage, add_to, is_llama_prefill, parses
from gate.dialects.call import Call
from gate.dialects.deltas import finished, merge

_IDENTITY = ("id", "object", "created", "model")
_REASONING = ("reasoning", "reasoning_content")
_END_MARKERS = 2
"""The tokens that may end a reply with no text of their own: of its reasoning, and of its turn."""
_CUT = {"finish_reason": "length", "stop_reason": "repetition_detected"}
_NULL_IN_WHOLE_MESSAGES = {
    "vllm": ("refusal", "audio", "function_call", "reasoning"),
    "sglang": ("reasoning_content", "tool_calls"),
}


class ChatReply(Reply):
    """One choice."""

    whole_object: ClassVar[str] = "chat.completion"
    no_text: ClassVar[Json] = {"delta": {}}

    def __init__(self, call: Call, added: Json) -> None:
        super().__init__(call, added)
        self._top: Json = {}
        self._choice: Json = {}
        self._message: Json = {}
        self._calls: dict[int, Json] = {}
        self._earlier_chars = 0
        self._uncounted_reasoning = 0
        self._silent_tail = 0

    def add(self, event: Json) -> None:
        if "stream_interval" in self.added:
            self._uncounted_reasoning += _uncounted_reasoning(event, self._top.get("usage"))
        for key, value in event.items():
            if self._top.get(key) is None or (value is not None and key not in _IDENTITY):
                self._top[key] = value
        if self.call.stream and event.get("prompt_token_ids"):
            self._top["prompt_token_ids"] = None
        for choice in event.get("choices") or ():
            self._add_text(choice)
            if not self.call.stream:
                merge(self._choice, choice, apart=("delta", "text", "index"))
                is_silent = not any((choice.get("delta") or {"text": choice.get("text")}).values())
                self._silent_tail = self._silent_tail + len(choice.get("token_ids") or ()) if is_silent else 0

    def _add_text(self, choice: Json) -> None:
        delta = choice.get("delta") or {}
        merge(self._message, delta, apart=("tool_calls",), joining=True)
        for part in delta.get("tool_calls") or ():
            merge(self._calls.setdefault(part["index"], {}), part, apart=("index",), joining=True)

    def whole(self, first: Reply, usage: Usage) -> Json:
        calls = finished(list(self._calls.values()))
        if self._choice["finish_reason"] in ("length", "repetition", "abort"):
            calls = [call for call in calls if parses(_arguments(call))]
        elif not all(parses(_arguments(call)) for call in calls) or (not calls and self._has_lost_text):
            raise UnfaithfulError
        details = (self._top.get("usage") or {}).get("completion_tokens_details")
        add_to(details, "reasoning_tokens", self._uncounted_reasoning)
        return self._body(finished(self._choice), finished(self._message), calls, usage)

    @property
    def _has_lost_text(self) -> bool:
        """A stream's parser keeps back what starts like a call, even if no call comes of it."""
        hit_stop_string = isinstance(self._choice.get("stop_reason"), str)
        return self.call.uses("tools") and self._silent_tail > _END_MARKERS and not hit_stop_string

    def whole_cut(self, first: Reply, trim: Trim, usage: Usage, mark: Json) -> Json:
        message, choice = finished(self._message), finished(self._choice) | _CUT
        for key in message.keys() & {"content", *_REASONING}:
            # Some engines send the reasoning under both of its names.
            if message[key] and trim.channel == ("answer" if key == "content" else "reasoning"):
                message[key] = message[key][: trim.room]
        calls = finished(list(self._calls.values()))
        calls = [call for call in calls if trim.keeps_call(call["function"].get("name"), _arguments(call))]
        for per_token in (choice.get("token_ids"), *(choice.get("logprobs") or {}).values()):
            if isinstance(per_token, list):
                del per_token[usage.output :]
        return self._body(choice, message, calls, usage) | {"usage": self._usage(usage)}

    def _body(self, choice: Json, message: Json, calls: list[Json], usage: Usage) -> Json:
        if calls and self.call.engine == "sglang":
            calls = [call | {"index": index} for index, call in enumerate(calls)]
            choice["matched_stop"] = None
        choice = {"index": 0, **self._whole_text(message, calls), **choice}
        if "return_token_ids" in self.added:
            choice["token_ids"] = None
        body = self._top | {"object": self.whole_object, "choices": [choice]}
        if self.call.engine == "sglang" and self.call.uses("rid"):
            body["id"] = self.call.get("rid")
        return body | {"usage": body.get("usage") or self._usage(usage)}

    def _whole_text(self, message: Json, calls: list[Json]) -> Json:
        message = {"role": "assistant", "content": None} | message
        content = message["content"] or ""
        counts = (self._top.get("usage") or {}).get("completion_tokens_details") or {}
        has_reasoning = any(map(message.get, _REASONING)) or counts.get("reasoning_tokens")
        if (calls and not content.strip()) or (has_reasoning and not content):
            is_forced = self.call.get("tool_choice") not in (None, "auto", "none")
            content = "" if is_forced or self.call.engine in ("sglang", "llama.cpp") else None
        message["content"] = content
        if "include_reasoning" in self.added:
            message |= dict.fromkeys(message.keys() & _REASONING)
        if calls:
            message["tool_calls"] = calls
        for key in _NULL_IN_WHOLE_MESSAGES.get(self.call.engine, ()):
            message.setdefault(key, None)
        return {"message": message}

    def _usage(self, usage: Usage) -> Json:
        reported = self._top.get("usage") or {}
        counts: Json = reported | {
            "prompt_tokens": usage.input,
            "total_tokens": usage.input + usage.output,
            "completion_tokens": usage.output,
        }
        if usage.reasoning or reported.get("completion_tokens_details"):
            counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
        if "reasoning_tokens" in counts:
            counts["reasoning_tokens"] = usage.reasoning
        return counts

    def edit(self, event: Json) -> Json | None:
        choices = event.get("choices")
        if choices is None:
            return event
        running_usage = self.call.option("stream_options", "continuous_usage_stats")
        if choices and "stream_options" in self.added and not running_usage:
            event.pop("usage", None)
        if choices and not self._edit_choice(choices[0]):
            return None
        if self.mark:
            self._splice(event)
        return event

    def _edit_choice(self, choice: Json) -> bool:
        """Whether anything is left that the engine would have sent."""
        delta = choice.get("delta") or {}
        emptied = False
        if "return_token_ids" in self.added and choice.get("token_ids") is not None:
            choice["token_ids"], emptied = None, not delta
        if "include_reasoning" in self.added and any(map(delta.get, _REASONING)):
            delta |= dict.fromkeys(delta.keys() & _REASONING)
            emptied = True
        if self.mark and "role" in self._message and delta.pop("role", None):
            emptied = True
        return not emptied or any((*delta.values(), choice.get("finish_reason"), choice.get("logprobs")))

    def _splice(self, event: Json) -> None:
        event |= {key: self._top[key] for key in _IDENTITY if key in self._top}
        for choice in event["choices"]:
            if choice.get("finish_reason"):
                event["loop_gate"] = self.mark
            if choice.get("prompt_token_ids"):
                choice["prompt_token_ids"] = None
            if offsets := (choice.get("logprobs") or {}).get("text_offset"):
                offsets[:] = [offset + self._earlier_chars for offset in offsets]
        if usage := event.get("usage"):
            add_to(usage, "prompt_tokens", -self.carried.input)
            usage["prompt_tokens"] = self.input_tokens or usage.get("prompt_tokens") or 1
            if (details := usage.get("prompt_tokens_details")) and details.get("cached_tokens"):
                details["cached_tokens"] = min(details["cached_tokens"], usage["prompt_tokens"])
            add_to(usage, "completion_tokens", self.carried.output)
            usage["total_tokens"] = usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
            add_to(usage, "reasoning_tokens", self.carried.reasoning)
            add_to(usage.get("completion_tokens_details"), "reasoning_tokens", self.carried.reasoning)

    def interrupt(self) -> list[Json]:
        self._earlier_chars = len(self.answer)
        if not self.answer.strip():  # a restart: looped reasoning must stay out of a later prompt
            self._message |= dict.fromkeys(self._message.keys() & _REASONING)
        return []

    def stream_cut(self, usage: Usage, mark: Json) -> list[Json]:
        identity = {key: self._top[key] for key in _IDENTITY if key in self._top}
        choice = {"index": 0, **self.no_text, "logprobs": None, **_CUT}
        events = [identity | {"choices": [choice], "loop_gate": mark}]
        if self.call.option("stream_options", "include_usage"):
            events.append(identity | {"choices": [], "usage": self._usage(usage)})
        return events

    @property
    def answer(self) -> str:
        return finished(self._message.get("content")) or ""

    def continuation(self, prefix: str, tokens: Usage) -> Json:
        messages: list[Any] = self.call.items("messages")
        last = {"role": "assistant", "content": prefix}
        last |= {key: finished(self._message[key]) for key in _REASONING if self._message.get(key)}
        if self.call.uses("continue_final_message") or is_llama_prefill(self.call):
            last = orjson.loads(bytes(messages.pop()))
            is_text = isinstance(last["content"], str)
            last["content"] += prefix if is_text else [{"type": "text", "text": prefix}]
        changes: Json = {"messages": [*messages, last]}
        if self.call.engine == "vllm":
            changes |= {"continue_final_message": True, "add_generation_prompt": False}
        if self.call.engine == "sglang":
            # It appends the text to the generation prompt, which must not open a think block.
            changes["continue_final_message"] = True
            no_thinking = {"enable_thinking": False, "thinking": False}
            changes["chat_template_kwargs"] = (self.call.get("chat_template_kwargs") or {}) | no_thinking
        left_out = tokens.reasoning if self.call.engine == "sglang" else 0
        self.carried += Usage(input=tokens.output - left_out)
        return changes


class CompletionsReply(ChatReply):
    whole_object = "text_completion"
    no_text: ClassVar[Json] = {"text": ""}

    def _add_text(self, choice: Json) -> None:
        merge(self._message, {"content": choice.get("text")}, joining=True)

    def _whole_text(self, message: Json, calls: list[Json]) -> Json:
        return {"text": message.get("content") or ""}

    def continuation(self, prefix: str, tokens: Usage) -> Json:
        prompt = self.call.get("prompt")
        self.carried += Usage(input=tokens.output)
        return {"prompt": (prompt if isinstance(prompt, str) else prompt[0]) + prefix}


def _uncounted_reasoning(event: Json, before: Json | None) -> int:
    """vLLM does not count the reasoning in a batch of tokens that ends with the end token."""
    choice, now = (event.get("choices") or [{}])[0], event.get("usage")
    if not (
        choice.get("finish_reason") == "stop" and choice.get("delta", {}).get("reasoning") and now and before
    ):
        return 0
    is_counted = now.get("completion_tokens_details") != before.get("completion_tokens_details")
    return 0 if is_counted else now["completion_tokens"] - before["completion_tokens"] - 1


def _arguments(call: Json) -> str:
    return call["function"].get("arguments") or ""
