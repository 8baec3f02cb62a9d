"""`/v1/completions` and `/v1/chat/completions`, which differ only inside a choice."""

from typing import ClassVar

from gate.demo.apis.reply import SERVER_ERROR, Events, Json, Reply, call_id
from gate.demo.generation import Generation
from gate.demo.parsers import Piece
from gate.demo.request import Api

_FINGERPRINT = "vllm-0.36.0-scripted"


class Completions(Reply):
    api: ClassVar[Api] = "completions"
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def whole(self) -> Json:
        return self._envelope(self.whole_object, [self._whole_choice(c) for c in self.choices]) | {
            "service_tier": None,
            "system_fingerprint": _FINGERPRINT,
            "usage": self._usage(self.choices),
            **self._vllm(kv_transfer_params=None, ec_transfer_params=None, metrics=None),
        }

    def opening(self) -> Events:
        yield from ()

    def progress(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Events:
        finish = self._finish(choice, called=choice.parser.calls > 0)
        if finish and self.flavour != "vllm":  # the others finish in a chunk with no text
            if pieces:
                yield self._chunk(choice, self._delta(choice, pieces, ids), None, ids)
            pieces = []
        if pieces or finish or (ids and self._shows_ids):
            yield self._chunk(choice, self._delta(choice, pieces, ids), finish, ids)

    def closing(self) -> Events:
        if self._sends_usage:
            usage = {"usage": self._usage(self.choices), "system_fingerprint": _FINGERPRINT}
            yield self._envelope(self.chunk_object, []) | usage
        yield "[DONE]"

    def failure(self) -> Events:
        body = self.error(500, SERVER_ERROR, self.flavour)
        yield {"error": body} if self.flavour == "sglang" else body
        yield "[DONE]"

    def _delta(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Json:
        first = len(ids) == len(choice.tokens)
        prompt = self._vllm(prompt_token_ids=self._prompt_ids() if first else None)
        return {"text": "".join(piece.text for piece in pieces), **prompt}

    def _content(self, choice: Generation) -> Json:
        prompt = self._vllm(prompt_logprobs=None, prompt_token_ids=self._prompt_ids())
        return {"text": "".join(choice.tokens), **prompt}

    def _whole_choice(self, choice: Generation) -> Json:
        finish = self._finish(choice, called=bool(choice.message().calls))
        rest = self._vllm(routed_experts=None, weight_versions=None)
        return self._choice(choice, self._content(choice), finish, choice.ids()) | rest

    def _chunk(self, choice: Generation, delta: Json, finish: str | None, ids: list[int]) -> Json:
        chunk = self._envelope(self.chunk_object, [self._choice(choice, delta, finish, ids)])
        if finish and not self._sends_usage:
            chunk["system_fingerprint"] = _FINGERPRINT
        return chunk | self._running_usage(choice) | self._vllm(kv_transfer_params=None)

    def _choice(self, choice: Generation, content: Json, finish: str | None, ids: list[int]) -> Json:
        fields = {"index": choice.index, **content, "logprobs": None, "finish_reason": finish}
        if self.flavour == "sglang":
            fields["matched_stop"] = 151_645 if finish in ("stop", "tool_calls") else None
        if finish or self.api == "completions":
            fields |= self._vllm(stop_reason=None, weight_versions=None)
        return fields | self._vllm(token_ids=ids if self._shows_ids else None)

    def _finish(self, choice: Generation, called: bool) -> str | None:
        if choice.finish == "stop" and called and not isinstance(self.request.tool_choice, dict):
            return "tool_calls"
        return choice.finish if choice.finish in ("stop", "length", "abort") else None

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        }

    def _usage(self, choices: list[Generation]) -> Json:
        prompt, output = self.prompt_tokens, sum(len(choice.tokens) for choice in choices)
        return {"prompt_tokens": prompt, "total_tokens": prompt + output, "completion_tokens": output}

    def _running_usage(self, choice: Generation) -> Json:
        options = self.request.stream_options
        wanted = options and options.include_usage and options.continuous_usage_stats
        return {"usage": self._usage([choice])} if wanted else {}

    @property
    def _sends_usage(self) -> bool:
        return bool(self.request.stream_options and self.request.stream_options.include_usage)

    @property
    def _shows_ids(self) -> bool:
        return (
            self.flavour == "vllm" and bool(self.request.return_token_ids) and self.request.include_reasoning
        )

    def _prompt_ids(self) -> list[int] | None:
        return list(range(self.prompt_tokens)) if self.request.return_token_ids else None

    def _vllm(self, **fields: object) -> Json:
        """Fields that only vLLM sends."""
        return fields if self.flavour == "vllm" else {}


class Chat(Completions):
    api = "chat"
    id_prefix = "chatcmpl-"
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def whole(self) -> Json:
        prompt = self._vllm(prompt_logprobs=None, prompt_token_ids=self._prompt_ids(), prompt_text=None)
        return super().whole() | prompt

    def opening(self) -> Events:
        for choice in self.choices:
            delta = {"role": "assistant", "content": ""}
            role = {"index": choice.index, "delta": delta, "logprobs": None, "finish_reason": None}
            prompt = self._vllm(prompt_token_ids=self._prompt_ids(), prompt_text=None)
            yield self._envelope(self.chunk_object, [role]) | self._running_usage(choice) | prompt

    @property
    def _reasoning_field(self) -> str:
        return "reasoning" if self.flavour == "vllm" else "reasoning_content"

    def _delta(self, choice: Generation, pieces: list[Piece], ids: list[int]) -> Json:
        delta: Json = {"reasoning_content": None} if self.flavour == "sglang" else {}
        calls: dict[int, Json] = {}
        for kind, text, index in pieces:
            if kind == "name":
                calls[index] = {
                    "id": call_id(),
                    "type": "function",
                    "index": index,
                    "function": {"name": text},
                }
            elif kind == "arguments":
                function = calls.setdefault(index, {"index": index, "function": {}})["function"]
                function["arguments"] = function.get("arguments", "") + text
            else:
                field = self._reasoning_field if kind == "reasoning" else kind
                delta[field] = (delta.get(field) or "") + text
        return {"delta": {"content": None, **delta, "tool_calls": list(calls.values())} if calls else delta}

    def _content(self, choice: Generation) -> Json:
        reasoning, content, calls = choice.message()
        if calls and self.request.tool_choice not in (None, "auto"):
            content = ""
        message: Json = {"role": "assistant", "content": content}
        message |= self._vllm(refusal=None, audio=None, function_call=None)
        if calls:
            message["tool_calls"] = [
                {"id": call_id(), "type": "function", "function": {"name": name, "arguments": arguments}}
                for name, arguments in calls
            ]
        return {"message": message | {self._reasoning_field: reasoning}}

    def _usage(self, choices: list[Generation]) -> Json:
        reasoning = {"reasoning_tokens": sum(choice.reasoning_tokens for choice in choices)}
        usage = super()._usage(choices) | {"completion_tokens_details": reasoning}
        return usage | reasoning if self.flavour == "sglang" else usage
