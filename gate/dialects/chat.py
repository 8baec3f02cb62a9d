"""`/v1/chat/completions` and `/v1/completions`, which share their chunks' shape."""

from typing import Any, ClassVar

from gate.dialects.base import Dialect, Json, Reading, error_status, hides_reasoning
from gate.dialects.call import Call
from gate.dialects.chat_reply import ChatReply, CompletionsReply

STREAM_INTERVAL = 32
"""Tokens in each event of a whole request that was turned into a stream: vLLM pays for each event."""

_ONLY_IN_WHOLE_REPLIES = ("use_beam_search", "echo", "audio")
_NOT_IN_SGLANG_STREAMS = (
    "return_token_ids",
    "return_prompt_token_ids",
    "return_meta_info",
    "return_hidden_states",
    "return_routed_experts",
)
_GRAMMARS = (
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("json_schema", "regex", "ebnf", "grammar"),
)


class Chat(Dialect):
    name = "chat"
    reply = ChatReply
    limit_fields: ClassVar[tuple[str, ...]] = ("max_completion_tokens", "max_tokens")
    named_events = False
    has_parsers = True
    """Whether the engine takes reasoning and calls out of the text."""

    def read(self, event: Json, reading: Reading) -> None:
        for choice in event.get("choices") or ():
            seen = len(reading.pieces)
            self._read_text(choice, reading)
            if len(reading.pieces) == seen and (ids := choice.get("token_ids")):
                reading.hidden_ids += ids
            if finish := choice.get("finish_reason"):
                reading.finish = finish
                reading.capped |= finish in ("length", "repetition")
                reading.aborted |= finish in ("abort", "error", "server_interrupted")
        if usage := event.get("usage"):
            reading.input_tokens = usage.get("prompt_tokens")
            reading.output_tokens = usage.get("completion_tokens")
        if error := event.get("error"):
            is_flat = isinstance(error, dict) and error.get("object") == "error"  # SGLang's
            reading.error = error_status(error), error if is_flat else event

    def _read_text(self, choice: Json, reading: Reading) -> None:
        index = choice.get("index", 0)
        message = choice.get("delta") or choice.get("message") or {}
        if text := message.get("reasoning") or message.get("reasoning_content"):
            reading.pieces.append((index, "reasoning", text))
        if content := message.get("content"):
            texts = [content] if isinstance(content, str) else [part.get("text") for part in content]
            reading.pieces += [(index, "answer", text) for text in texts if text]
        for tool_call in message.get("tool_calls") or ():
            function = tool_call.get("function") or {}
            reading.call(index, function.get("name"), function.get("arguments"))

    def read_whole(self, body: Json) -> Reading:
        reading = Reading()
        self.read(body, reading)
        return reading

    def messages(self, call: Call) -> list[Any]:
        return call.get("messages") or []

    def sampling_fields(self, call: Call) -> tuple[str, ...]:
        standard = ("seed", "temperature", "top_p", "presence_penalty", "frequency_penalty")
        return (*standard, "repetition_penalty") if call.engine in ("vllm", "sglang") else standard

    def obstacle(self, call: Call) -> str | None:
        if any(call.get(key) not in (None, 1) for key in ("n", "best_of", "n_cmpl")):
            return "many_choices"
        if call.uses(*_ONLY_IN_WHOLE_REPLIES) or call.get("prompt_logprobs") is not None:
            return "not_convertible"
        if not call.stream and (
            call.get("stream_options") is not None  # an error that only the engine should word
            or (call.engine != "vllm" and call.uses(*_NOT_IN_SGLANG_STREAMS))
        ):
            return "not_convertible"
        return super().obstacle(call)

    def additions(self, call: Call, *, may_be_cut: bool) -> Json:
        added = super().additions(call, may_be_cut=may_be_cut)
        if not call.stream:
            added["stream_options"] = {"include_usage": True}
        # An aborted attempt never gets its usage chunk, so a cut needs a running count or token ids.
        needs_count = not call.stream or (may_be_cut and call.option("stream_options", "include_usage"))
        if call.engine == "vllm":
            if hides_reasoning(call) and not call.uses("logprobs", "return_token_ids"):
                added["include_reasoning"] = True
            if not call.stream and not call.uses("tools", "stream_interval"):
                # Not with tools: their parsers are the ones that mishandle several tokens at a time.
                added["stream_interval"] = STREAM_INTERVAL
            elif self.has_parsers and (needs_count or call.uses("tools")):
                # For each running count, some reasoning parsers go through the whole output again.
                return added if call.uses("return_token_ids") else added | {"return_token_ids": True}
        if needs_count and call.engine in ("vllm", "sglang"):
            options = added.get("stream_options") or call.get("stream_options")
            added["stream_options"] = options | {"continuous_usage_stats": True}
        return added

    def can_continue(self, call: Call) -> bool:
        return (
            call.engine != "generic"
            and not _has_grammar(call)
            and call.get("tool_choice") in (None, "auto", "none")
            and not call.uses("chat_template", "input_ids", "truncate_prompt_tokens")
        )


class Completions(Chat):
    name = "completions"
    reply = CompletionsReply
    limit_fields = ("max_tokens",)
    has_parsers = False

    def _read_text(self, choice: Json, reading: Reading) -> None:
        if text := choice.get("text"):
            reading.pieces.append((choice.get("index", 0), "answer", text))

    def messages(self, call: Call) -> list[Any]:
        prompt = call.get("prompt")
        prompts = prompt if isinstance(prompt, list) else [prompt]
        return [{"role": "user", "content": text} for text in prompts if isinstance(text, str)]

    def obstacle(self, call: Call) -> str | None:
        if call.uses("prompt_embeds"):  # there may be several, and a `prompt` beside them
            return "many_choices"
        if call.is_list("prompt"):
            prompts = call.get("prompt") or []
            if len(prompts) > 1 and not isinstance(prompts[0], int):
                return "many_choices"
        return super().obstacle(call)

    def can_continue(self, call: Call) -> bool:
        prompt = call.get("prompt") if call.is_list("prompt") else [""]
        is_text = call.uses("prompt") and bool(prompt) and isinstance(prompt[0], str)
        return is_text and not _has_grammar(call) and not call.uses("suffix", "truncate_prompt_tokens")


def _has_grammar(call: Call) -> bool:
    """A grammar would start from its first state again in a continuation."""
    return call.uses(*_GRAMMARS) or call.option("response_format", "type") not in (None, "text")
